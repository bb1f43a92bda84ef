"""A `Task`'s figures, under any Trainer: its training losses, and its metrics from the totals of a pass."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from lehr.core import internals, sharding
from lehr.core.gradients import gradients_of
from lehr.core.host import read_together
from lehr.core.sparse_exchange import average_sparse
from lehr.errors import RunError

if TYPE_CHECKING:
    from lehr.core.task import Task, Totals

_MOST_UNREAD = 4096


def has_passed(interval: int, previous_step: int, step: int) -> bool:
    """Whether a multiple of `interval` was reached. With several optimizers, a batch takes several steps."""
    return interval > 0 and step // interval > previous_step // interval


def from_all_ranks(trainer: Trainer, value: Any) -> list[Any]:
    """Every rank's `value`, in the order of the ranks."""
    shares = [value] * trainer.world_size
    if trainer.world_size > 1:
        dist.all_gather_object(shares, value)
    return shares


def log_figure(trainer: Trainer, name: str, value: float) -> None:
    """Log a metric at the end of an evaluation. All ranks have the same value, which a mean would round."""
    module = trainer.lightning_module
    device = module.device if trainer.world_size > 1 else "cpu"  # NCCL needs the GPU, and MPS has no float64
    figure = torch.tensor(float(value), dtype=torch.float64, device=device)
    internals.lightning_of(module).LightningModule.log(module, name, figure, sync_dist=True, reduce_fx="max")


class TaskMetrics(Callback):
    """A loss is logged as its mean since the previous line. Totals are added over batches and then over ranks."""

    def __init__(self, task: "Task") -> None:
        self.task, self.step, self.step_weight = task, 0, 0.0
        self.sums: dict[str, list[float]] = {}
        self.unread: list[tuple[str, float, Tensor | float]] = []
        """Losses and their weights that `sums` lacks. They are left on the device until they are needed."""
        self.totals: Totals = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.task.ensure_initialised()
        if sharding.is_sharded(trainer):
            sharding.remember_shapes(self.task)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.step = trainer.global_step
        if self.task.sparse_gradients and isinstance(trainer.strategy.model, DistributedDataParallel):
            trainer.strategy.model.register_comm_hook(None, average_sparse)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        """Each batch's loss was multiplied by its weight, so the gradient is divided by their mean."""
        if (weight := self.task.weight_in_step()) is not None:
            own = (self.step_weight + weight) / trainer.accumulate_grad_batches
            mean = trainer.strategy.reduce(torch.full((), own, device=pl_module.device), reduce_op="mean")
            mean = mean.where(mean > 0, 1)
            for gradient in gradients_of(optimizer):
                gradient.div_(mean)

    def on_train_batch_end(self, trainer: Any, pl_module: LightningModule, *_: Any) -> None:
        weight = 1 if (given := self.task.weight_in_step()) is None else given
        for name, value in self.task.latest_losses.items():
            self.unread.append((name, weight, float(value) if value.is_cpu else value.clone()))
        if len(self.unread) > _MOST_UNREAD:
            self._read_losses()
        previous, self.step = self.step, trainer.global_step
        self.step_weight = self.step_weight + weight if self.step == previous else 0.0
        is_due = has_passed(trainer.log_every_n_steps, previous, self.step)
        if is_due or 0 <= trainer.max_steps <= self.step:
            self._log_losses(trainer)
        if is_due:
            self.sums = {}

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.totals = {}

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self._add(outputs if isinstance(outputs, dict) else {})

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shares, self.totals = from_all_ranks(trainer, self.totals), {}
        for share in shares:
            self._add(share)
        for name, value in self.task.metrics(self.totals).items() if self.totals else ():
            name = f"{'test' if trainer.testing else 'val'}/{name}"
            if not math.isfinite(value):
                raise RunError(f"{name} is {value} at step {trainer.global_step}: the model gives non-finite values.")
            log_figure(trainer, name, value)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
    on_test_epoch_end = on_validation_epoch_end

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": from_all_ranks(self.task.trainer, (self._read_losses(), self.step_weight))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums, self.step_weight = dict(enumerate(state_dict["ranks"])).get(self.task.global_rank, ({}, 0.0))
        self.unread = []

    def _read_losses(self) -> dict[str, list[float]]:
        unread, self.unread = self.unread, []
        for (name, weight, _), value in zip(unread, read_together([loss for *_, loss in unread]), strict=True):
            sums = self.sums.setdefault(name, [0.0, 0.0])
            sums[0], sums[1] = sums[0] + weight * value, sums[1] + weight
        return self.sums

    def _log_losses(self, trainer: Trainer) -> None:
        totals: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        for share in from_all_ranks(trainer, self._read_losses()):
            for name, (total, weight) in share.items():
                totals[name] = totals[name][0] + total, totals[name][1] + weight
        means = {f"train/{name}": total / (weight or 1) for name, (total, weight) in totals.items()}
        trainer.callback_metrics.update({name: torch.tensor(mean) for name, mean in means.items()})
        internals.log_now(trainer, means)

    def _add(self, totals: "Totals") -> None:
        for name, value in totals.items():
            value = torch.as_tensor(value).cpu().double()
            if name in self.task.joined_totals:
                self.totals[name] = torch.cat([self.totals.get(name, value[:0]), value])
            else:
                self.totals[name] = self.totals.get(name, 0) + value
