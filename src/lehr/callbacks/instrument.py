"""What instruments need of a module that they did not write: its training examples, its loss and its classes."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, TypeGuard

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from lehr.callbacks.base import Callback
from lehr.callbacks.exact_resume.module_state import ModuleState
from lehr.core import Examples, Task, internals, streams
from lehr.core.adahessian import AdaHessianOptimizer
from lehr.core.batches import TrainingOrder
from lehr.core.examples import Field, fields_of, input_field, label_field
from lehr.core.kernels import plain_kernels
from lehr.core.loaders import TrainingLoader
from lehr.core.task_metrics import log_figure
from lehr.errors import RunError, Unsuited


class Instrument(Callback):
    """A callback that looks at the module or its data before training, and may find that it does not suit them."""

    title: ClassVar[str]
    """Its name in messages."""

    evaluates: ClassVar[bool] = False
    """Whether it adds to a test's figures. If so, `lehr eval` makes it too, and gives it its state."""

    needs_whole_weights = True
    loader: Any = None
    """What `with_loader` last gave."""

    def adapt(self, module: LightningModule, seed: int) -> None:
        """Change the module's weights or layers. A run calls this wherever it makes the module."""

    def why_not_extended(self) -> str | None:
        """The reason why its run may not be made longer, or None if it may."""
        return None

    def with_loader(self, loader: Any, trainer: Trainer) -> Any:
        """The training loader to use in place of this one."""
        return loader

    def examine(self, trainer: Trainer, module: LightningModule) -> None:
        """Check that the module suits it, and get ready. It is called before the first step, and after a resume.

        Raises:
            Unsuited: with the reason, if it does not.
        """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            internals.let_callbacks_replace_loader(trainer)

    def replace_training_loader(self, trainer: Trainer, loader: Any) -> Any:
        """Call `with_loader` in a random stream of its own, when the Trainer asks for its training loader."""
        self._close_loader()
        with self.explaining(), streams.apart(self.run.seed, self.title):
            self.loader = self.with_loader(loader, trainer)
        return self.loader

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self.explaining(), streams.apart(self.title, device=pl_module.device):
            self.examine(trainer, pl_module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._close_loader()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def report(self, trainer: Trainer, figures: dict[str, float]) -> None:
        """Log figures among the metrics of the validation or test that is ending. All ranks must give the same."""
        for name, value in figures.items():
            log_figure(trainer, f"{'test' if trainer.testing else 'val'}/{name}", value)

    @classmethod
    @contextmanager
    def explaining(cls) -> Iterator[None]:
        """Inside the block, put the instrument's title before the reason of any `Unsuited`."""
        try:
            yield
        except Unsuited as reason:
            raise Unsuited(f"{cls.title} does not suit this run: {reason}") from reason.__cause__

    def _close_loader(self) -> None:
        if isinstance(self.loader, TrainingLoader):
            self.loader.close()


def loader_in_order(examples: Examples, order: TrainingOrder, workers: int, trainer: Trainer) -> TrainingLoader:
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        raise Unsuited("it chooses new batches all the time, so it cannot take overfit_batches.")
    return TrainingLoader(examples, order, workers, trainer)


def batch_at(trainer: Trainer, examples: Examples, indices: Tensor) -> Any:
    """These examples, as a step would get them."""
    return internals.as_a_step_gets(trainer, examples[indices % len(examples)])


def require_one_loss(module: LightningModule) -> None:
    if not module.automatic_optimization:
        raise Unsuited("it needs the loss that training_step returns, and this module steps its optimizers itself.")
    if any(isinstance(optimizer, AdaHessianOptimizer) for optimizer in module.trainer.optimizers):
        raise Unsuited("AdaHessian takes second derivatives, which it would not reach.")
    if any(isinstance(optimizer, torch.optim.LBFGS) for optimizer in module.trainer.optimizers):
        raise Unsuited("LBFGS reads the loss itself, and computes it several times in a step.")


def has_usual_step(module: LightningModule) -> TypeGuard[Task]:
    return isinstance(module, Task) and type(module).training_step is Task.training_step


def loss_of(output: Any) -> Tensor:
    if not isinstance(loss := output.get("loss") if isinstance(output, Mapping) else output, Tensor):
        raise Unsuited("it needs the loss that training_step returns, and this module returns none.")
    return loss


def trial_loss(module: LightningModule, batch: Any) -> Tensor:
    """The loss of a step that leaves no trace: it logs nothing, and its metrics and attributes are put back."""
    if has_usual_step(module):
        return module.losses(batch)["loss"]
    state = ModuleState(module)
    before = state.capture(with_gradients=False, everything=True)
    vars(module)["log"] = lambda *args, **kwargs: None
    try:
        return loss_of(module.training_step(*(batch, 0)[: len(inspect.signature(module.training_step).parameters)]))
    finally:
        del vars(module)["log"]
        state.restore(before)


def traced_loss(
    module: LightningModule, batch: Any, parts: Iterable[nn.Module]
) -> tuple[Tensor, list[tuple[Any, Any]]]:
    """`trial_loss`, and each call of one of the parts, in order, as that part and its output."""
    calls: list[tuple[Any, Any]] = []
    with ExitStack() as hooks:
        for part in parts:
            hooks.enter_context(part.register_forward_hook(lambda part, _, output: calls.append((part, output))))
        return trial_loss(module, batch), calls


@contextmanager
def trying(module: LightningModule) -> Iterator[list[str]]:
    """For trial steps, without dropout. Weights and buffers are put back, and the list names any that changed."""

    def state() -> dict[str, Tensor]:
        return {name: each.data for name, each in (*module.named_parameters(), *module.named_buffers())}

    before, moved = {name: each.clone() for name, each in state().items()}, list[str]()
    dropouts = [part for part in module.modules() if "Dropout" in type(part).__name__ and part.training]
    try:
        nn.ModuleList(dropouts).eval()
        with torch.enable_grad(), plain_kernels():
            yield moved
    finally:
        nn.ModuleList(dropouts).train()
        for name, each in state().items():
            if name in before and not torch.equal(each, before[name]):
                moved.append(name)
                each.resize_as_(before[name]).copy_(before[name])


def inputs_of(batch: Any, field: Field | None) -> Any:
    return fields_of(batch)[input_field(batch, field)]


def classes_in(batch: Any, field: Field | None) -> Tensor:
    """(examples,) class numbers."""
    labels = fields_of(batch)[label_field(batch, field)]
    if not isinstance(labels, Tensor) or labels.ndim != 1 or labels.is_floating_point() or labels.dtype == torch.bool:
        raise Unsuited("it needs a classifier, whose batches have one whole number for each example's label.")
    return labels.long()


def class_scores(module: LightningModule, inputs: Any, count: int) -> Tensor:
    """(count, classes) logits or probabilities."""
    need = "it calls the module on a batch's inputs, for (examples, classes) scores"
    try:
        scores = module(inputs)
    except (TypeError, NotImplementedError, AttributeError, IndexError) as error:
        raise Unsuited(f"{need}, and that fails: {error}") from error
    if not isinstance(scores, Tensor) or scores.ndim != 2 or len(scores) != count or scores.shape[1] < 2:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise Unsuited(f"{need}, and for {count} examples it gets {found}.")
    if scores.isnan().any():
        raise RunError("the module gives NaN for a class's score.")
    return scores


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
