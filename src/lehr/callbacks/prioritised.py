"""Drawing hard examples more often (Schaul et al. 2016), with weights that undo the bias.

An example's difficulty is the norm of its loss's gradient at the last layer's output (Katharopoulos and Fleuret 2018):
the distance between the predicted and the true distribution for a classifier, and the error for a regression.
"""

import logging
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, validate_call
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import default_collate

from lehr.callbacks.base import total_steps
from lehr.callbacks.instrument import Instrument, batch_at, loader_in_order, require_one_loss, traced_loss, trying
from lehr.core import Probability, streams
from lehr.core.batches import TrainingOrder
from lehr.core.examples import Collated, examples_of, in_batch_order, replaceable_batch_size
from lehr.core.sum_tree import SumTree
from lehr.core.task_metrics import from_all_ranks
from lehr.errors import Unsuited

log = logging.getLogger(__name__)

_TRIED = 7


class PrioritisedOrder(TrainingOrder):
    """The first epoch shows each example once. Then P(i) = (1 − uniform) · priority_i / Σ priorities + uniform / N."""

    is_instruments = True

    def __init__(self, tree: SumTree, uniform: float, batch_size: int, *place: int) -> None:
        super().__init__(tree.size, batch_size, *place)
        self.tree, self.uniform = tree, uniform

    def is_prioritised(self, batch_number: int) -> bool:
        return batch_number >= self.batches_per_epoch and self.tree.total > 0

    def indices(self, batch_number: int) -> Tensor:
        if not self.is_prioritised(batch_number):
            return super().indices(batch_number)
        dice, count = np.random.default_rng(streams.stream_seed(self.seed, batch_number)), self.shared_batch_size
        drawn = self.tree.find((np.arange(count) + dice.random(count)) / count)  # one from each stratum
        drawn = np.where(dice.random(count) < self.uniform, dice.integers(self.size, size=count), drawn)
        return torch.from_numpy(dice.permutation(drawn)[self.rank :: self.world_size].copy())

    def probabilities(self, indices: np.ndarray | slice) -> np.ndarray:
        return (1 - self.uniform) * self.tree.priorities[indices] / self.tree.total + self.uniform / self.size


class PrioritisedSampling(Instrument):
    """Draws hard training examples more often, and weighs their gradients less to undo the bias.

    An example's priority is its latest difficulty to the power `alpha`. Its gradient has the weight (N · P)^−β, where
    P is its probability among the N examples. The first epoch shows each example once.

    Args:
        alpha: the power of an example's difficulty; 0 draws uniformly.
        beta: β at the start. It rises in a straight line to 1, where the gradient has no bias, at the run's end.
        uniform: the share of draws that ignore priorities. No example is then forgotten, and no weight is large.
    """

    title = "Prioritised sampling"

    @validate_call
    def __init__(self, alpha: NonNegativeFloat = 0.6, beta: Probability = 0.4, uniform: Probability = 0.1) -> None:
        self.alpha, self.first_beta, self.uniform, self.tree = alpha, beta, uniform, SumTree(1)
        self.hook: Any = None

    @property
    def beta(self) -> float:
        """β at the present step."""
        return self.first_beta + (1 - self.first_beta) * min(1, self.run.step / max(1, self.run.max_steps))

    def with_loader(self, loader: Any, trainer: Trainer) -> Any:
        examples, place = examples_of(loader), (trainer.global_rank, trainer.world_size)
        if loader.num_workers:
            raise Unsuited("each batch depends on the step before, so workers cannot load ahead. Set num_workers=0.")
        if isinstance(examples, Collated) and examples.collate is not default_collate and not examples.keeps_order():
            raise Unsuited("it must know which row is which example, and the loader's collate_fn reorders them.")
        self.tree = self.tree if self.tree.size == len(examples) else SumTree(len(examples))
        self.order = PrioritisedOrder(self.tree, self.uniform, replaceable_batch_size(loader), self.run.seed, *place)
        return loader_in_order(examples, self.order, 0, trainer)

    def examine(self, trainer: Trainer, module: LightningModule) -> None:
        require_one_loss(module)
        if (steps := total_steps(trainer)) < 0 and self.first_beta < 1:
            raise Unsuited("β rises over the run, whose length is not known. Set max_steps or max_epochs, or beta=1.")
        if trainer.num_training_batches < self.order.batches_per_epoch and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            raise Unsuited("its first epoch must show every example, and limit_train_batches cuts that short.")
        if 0 <= steps * trainer.accumulate_grad_batches <= self.order.batches_per_epoch:
            log.warning("This run ends within its first epoch, which only finds the priorities.")
        self.head = _head_of(module, batch_at(trainer, self.loader.dataset, torch.arange(_TRIED)))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        number = self.loader.number
        self.drawn = in_batch_order(self.loader.dataset, self.order.indices(number)).numpy()
        self.weights, self.norms = torch.ones(len(self.drawn)), torch.full(self.drawn.shape, torch.nan)
        if self.order.is_prioritised(number):
            self.weights = torch.from_numpy((self.tree.size * self.order.probabilities(self.drawn)) ** -self.beta)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self.scale = len(self.drawn) * trainer.accumulate_grad_batches / (scaler.get_scale() if scaler else 1)
        self.hook = self.head.register_forward_hook(self._watch)

    def _watch(self, head: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        if output.requires_grad:
            (output := output.clone()).register_hook(self._weigh)  # a view would lose its hook if changed in place
        return output

    def _weigh(self, gradient: Tensor) -> Tensor:
        self.norms = gradient.detach().float().reshape(len(gradient), -1).norm(dim=1)
        return gradient * self.weights.to(gradient).view(-1, *[1] * (gradient.ndim - 1))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.hook.remove()
        priorities = (self.scale * self.norms.cpu().double()).numpy() ** self.alpha
        for indices, values in from_all_ranks(trainer, (self.drawn, priorities)):
            self.tree.set(indices[known := np.isfinite(values)], values[known])  # float16 may have overflowed

    def measure(self) -> dict[str, float]:
        """β, and the effective share: 1 if all examples are equally likely, and 1 / N if one takes every draw."""
        values = {"priority/beta": self.beta}
        if self.order.is_prioritised(self.loader.number):
            squares = float(np.square(self.order.probabilities(slice(None))).sum())
            values["priority/effective_share"] = 1 / (self.tree.size * squares)
        return values

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        if self.hook:
            self.hook.remove()

    def state_dict(self) -> dict[str, Any]:
        return {"priorities": torch.tensor(self.tree.priorities)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        priorities = state_dict["priorities"].cpu().numpy()
        self.tree = self.tree if self.tree.size == len(priorities) else SumTree(len(priorities))
        self.tree.set(np.arange(len(priorities)), priorities)


def _head_of(module: LightningModule, batch: Any) -> nn.Module:
    """The last layer with weights that a step calls. Weighing its output's gradient must weigh all of an example's."""
    names = {part: name for name, part in module.named_modules() if list(part.parameters(recurse=False))}
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    with trying(module):
        loss, calls = traced_loss(module, batch, names)
        head, output = calls[-1] if calls else (module, None)
        is_called_once = sum(part is head for part, _ in calls) == 1
        if not (is_called_once and isinstance(output, Tensor) and output.requires_grad and len(output) == _TRIED):
            raise Unsuited("it needs a last layer that is called once in a step, and gives a row for each example.")
        output.register_hook(torch.zeros_like)
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    for name, gradient in zip(weights, gradients, strict=True):
        if gradient.abs().sum():
            raise Unsuited(f"it weighs examples at the last layer, {names[head]}, and the loss reaches {name} past it.")
    return head
