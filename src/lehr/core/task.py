"""The base class of models. A subclass says what to minimise and what to measure; the loop is wired here."""

from abc import ABC
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar, Self, TypeAlias, cast

import torch
from pydantic import Field
from pytorch_lightning import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lehr.core import ensemble, gradients, rebuilding, sharding, streams
from lehr.core.data import Splits
from lehr.core.loaders import Padding
from lehr.core.optimizers import Adam, OptimizerRecipe
from lehr.core.results import Media, Prediction
from lehr.core.task_metrics import TaskMetrics
from lehr.errors import InputError

Probability = Annotated[float, Field(ge=0, le=1)]

Totals: TypeAlias = dict[str, Tensor]
"""Sums over examples, by name. Those of batches and ranks are added up, so no mean of means is ever taken."""


class Task(rebuilding.RemembersArguments, LightningModule, ABC):
    """A model with its loss and metrics: an ordinary LightningModule that is shorter to write.

    The constructor takes `data`, an instance of `info_type`, and then the keys of the config's `model`, which are
    checked against its annotations. Draw random numbers from torch's global generator and keep state in parameters
    and buffers, and runs resume exactly.
    """

    info_type: ClassVar[type | None] = None
    """What the task must be told of its data; see `DataModule.info_type`. With None, it takes no `data`."""

    schedulable: ClassVar[tuple[str, ...]] = ()
    """Constructor arguments that may follow a schedule. Keep each in an attribute of the same name."""

    metric_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `metrics`. If given, a misspelt `monitor.metric` is caught before training."""

    metric_modes: ClassVar[Mapping[str, str]] = {}
    """For some of them, "min" or "max". A `monitor.mode` that would keep the worst checkpoint is then caught too."""

    joined_totals: ClassVar[tuple[str, ...]] = ()
    """The keys of `tally` that have a row for each example. They are joined, in no set order, and not added."""

    first_stage_type: ClassVar["type[Task] | None"] = None
    """For a model that builds on a trained one. The constructor's `first_stage` is then such a task; keep it in
    `self.first_stage`. Lehr gives it the weights of the run `model.first_stage`, or trains one first."""

    needs_whole_weights: ClassVar[bool] = False
    """Whether it reads or changes weights outside a step, where FSDP leaves each rank only a part of them."""

    not_inherited: ClassVar[tuple[str, ...]] = ("first_stage.",)
    """How the names begin of the weights and buffers that `init_from` leaves alone."""

    sparse_gradients: bool = False
    """Whether all its gradients are sparse, as those of `nn.Embedding(sparse=True)` are."""

    steps_per_batch: int | None = None
    """For its own `training_step` with several optimizers, if Lightning does not count a step for each of them."""

    batch_weight: float | None = None
    """Set it in `losses` to what the loss is a mean over, if that varies, as the number of masked tokens does. A step
    of several batches or ranks then minimises the mean over all of them, not a mean of means."""

    seed: int = 0
    optimizer_recipe: OptimizerRecipe = Adam(lr=1e-3)
    latest_losses: Mapping[str, Tensor] = {}
    is_initialised = False

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Values for arguments that were left open, such as a published model's sizes. The run's config keeps them."""
        return {}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """`settle` for a run that exists, and has the `stored` arguments. Their source may have changed since."""
        return cls.settle(arguments)

    def initialise(self) -> None:
        """Set starting weights that come from outside. Unlike the constructor, it is not called for a stored run."""

    def ensure_initialised(self) -> None:
        """A Trainer calls this. It does nothing once weights have been loaded."""
        if not self.is_initialised:
            with streams.apart(self.seed, "initialise"):
                self.initialise()
            self.is_initialised = True

    def require_fit(self, trained_on: Any) -> None:
        """As a first stage: raise `InputError` if weights trained on data with this info cannot serve here."""

    def prepare(self, data: Splits) -> Splits:
        """The examples that this task is given, if it derives them from the datamodule's with its own weights."""
        return data

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Scalars to log as `train/NAME`. The one named "loss" is minimised."""
        raise InputError(f"{type(self).__name__} has neither `losses` nor its own `training_step`.")

    def tally(self, batch: Any) -> Totals:
        """Sums over an evaluation batch, for `metrics` to turn into figures."""
        raise InputError(f"{type(self).__name__} has neither `tally` nor its own `validation_step`.")

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Figures to log as `val/NAME` and `test/NAME`: by default, each total divided by the one named "count"."""
        return {name: float(total / totals["count"]) for name, total in totals.items() if name != "count"}

    def media(self, totals: Totals, data: Splits) -> Media:
        """The best checkpoint's pictures and tables, given its test totals. It runs on the CPU, without gradients."""
        return {}

    def predict(self, *args: Any, **kwargs: Any) -> Prediction:
        """Answer `lehr predict`. The override's annotated arguments are the command's keys."""
        raise InputError(f"{type(self).__name__} has no `predict` method.")

    def prediction_example(self) -> list[str] | None:
        """KEY=VALUE arguments of a `lehr predict` that is worth trying, for the closing summary."""
        return None

    def export(self, folder: Path) -> None:
        """Answer `lehr export`: fill the empty `folder` with files that other tools read without Lehr."""
        raise InputError(f"{type(self).__name__} has no `export` method.")

    def vocabulary(self) -> object:
        """What the rows of its weights stand for. Only runs for which this is equal can be averaged."""
        return None

    def row_names(self, data: Any) -> dict[str, Sequence[Hashable]]:
        """By a weight's name, what its rows stand for in a model of this data. `init_from` matches rows by these."""
        return {}

    def leak(self, data: Any, trained_on: Any) -> str | None:
        """Which held-out examples of `data` a model of `trained_on` has seen in training, as far as these can tell."""
        return None

    def configure_optimizers(self) -> Any:
        if self.sparse_gradients:
            return self.optimizer_recipe.build_sparse([weight for weight in self.parameters() if weight.requires_grad])
        return self.optimizer_recipe.build_for(self)

    def configure_callbacks(self) -> list[Callback]:
        present = [callback for callback in self.trainer.callbacks if isinstance(callback, TaskMetrics)]  # type: ignore[attr-defined]
        return [] if present and present[0].task is self else [TaskMetrics(self)]

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning's clipping by norm takes neither sparse gradients nor, in mixed precision, fused optimizers."""
        if gradient_clip_algorithm == "value":
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:
            found = gradients.gradients_of(optimizer)
            norm = sharding.gradient_norm(self.trainer, found) / gradients.loss_scale(self.trainer, optimizer)
            gradients.clip(found, norm, gradient_clip_val)

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        """With `automatic_optimization` off, as several optimizers need, each of them takes a step on the loss."""
        accumulated, optimizers = self.trainer.accumulate_grad_batches, self.trainer.optimizers
        batch_number = self.global_step * accumulated + batch_idx % accumulated
        # A single batch is overfitted with the same masks and negatives each time.
        batch_number *= self.trainer.overfit_batches != 1  # type: ignore[attr-defined]
        streams.reseed(self.seed, "step", self.global_rank, batch_number, device=self.device)
        losses = self.optimizer_recipe.losses(lambda: self.losses(batch), optimizers[0])
        self.latest_losses = {name: value.detach() for name, value in losses.items()}
        loss = losses["loss"] if (weight := self.weight_in_step()) is None else weight * losses["loss"]
        if not self.automatic_optimization:
            self.zero_grad()
            self.manual_backward(loss)
            for optimizer in wrapped if isinstance(wrapped := self.optimizers(), list) else [wrapped]:
                optimizer.step()
        return loss

    def weight_in_step(self) -> float | None:
        """`batch_weight`, unless this batch is a whole step's only one."""
        if self.batch_weight is None or self.trainer.accumulate_grad_batches * self.trainer.world_size == 1:
            return None
        return self.batch_weight

    def validation_step(self, batch: Any, batch_idx: int) -> Totals:
        if isinstance(batch, Padding):
            self.tally(batch.batch)
        if batch is None or isinstance(batch, Padding):
            return {}
        # The run's seed has no part in this stream, so that all runs are measured with the same draws.
        streams.reseed("evaluation", batch_idx * self.trainer.world_size + self.global_rank, device=self.device)
        return self.tally(batch)

    def test_step(self, batch: Any, batch_idx: int) -> Totals:
        return self.validation_step(batch, batch_idx)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[rebuilding.TASK_KEY] = rebuilding.blueprint(self)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.is_initialised = True
        return super().load_state_dict(*args, **kwargs)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Path | str | IO[bytes],
        map_location: Any = "cpu",
        strict: bool = True,
        weights_only: bool = True,
        **arguments: Any,
    ) -> Self:
        """The model as it was saved, without its data or a network. `arguments` replace the constructor's."""
        checkpoint = torch.load(checkpoint_path, "cpu", weights_only=weights_only)
        stored = checkpoint.get(rebuilding.TASK_KEY) or rebuilding.from_run_folder(Path(str(checkpoint_path)))
        with streams.apart("weights"):
            task = cast(Self, rebuilding.rebuild(cls, stored, arguments))
            ensemble.fit_to(checkpoint["state_dict"], task)
        task.on_load_checkpoint(checkpoint)
        task.load_state_dict(checkpoint["state_dict"], strict)
        return task.to(map_location) if isinstance(map_location, str | torch.device) else task
