"""Lightning's callback, with hooks that follow Lehr's optimizer steps and its log."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pytorch_lightning as pl
import torch

from lehr.core import DataModule, Task, internals
from lehr.core.task_metrics import has_passed


@dataclass
class RunState:
    """Where a run stands. Callbacks read it; to end training early, one sets `stop_reason` in `on_validated`."""

    task: Any
    """The LightningModule."""
    data: Any
    """The LightningDataModule, if there is one."""
    max_steps: int
    """The run's length in optimizer steps, even if it counts epochs; -1 if that is not known."""
    monitor: str | None
    """The metric that decides which checkpoint is best."""
    mode: Literal["min", "max"]
    """Whether that metric's lowest or highest value is best."""
    step: int = 0
    """Optimizer steps done."""
    examples: int = 0
    """Training examples seen, by all ranks."""
    train_seconds: float = 0.0
    """Time in training steps, without validation and saving."""
    steps_in_all: int = 0
    """While a stored run's checkpoint is evaluated, the steps that the whole run took."""
    gradient_norm: float = 0.0
    """The L2 norm of the latest step's gradient, before clipping."""
    stop_reason: str | None = None
    """Why training is to end early, in words for the user."""
    seed: int = 0
    """The seed of the instruments' random streams, which is the same on every rank."""

    def improves(self, value: float, best: float | None, margin: float = 0.0) -> bool:
        """Whether `value` of the monitored metric beats `best` by more than `margin`."""
        return best is None or (value - best if self.mode == "max" else best - value) > margin


class Callback(pl.Callback):
    """Lightning's callback, with four more hooks that follow optimizer steps and the log.

    Every hook runs on every rank. Return what must survive a resume from `state_dict`.
    """

    schedulable: ClassVar[tuple[str, ...]] = ()
    """Arguments that may follow a schedule, named CALLBACK_ARGUMENT. Keep each in an attribute of its own name."""

    needs_dense_gradients: ClassVar[bool] = False
    """Whether it needs whole, dense gradients. If so, a run with sparse gradients or FSDP refuses it."""

    needs_whole_weights: ClassVar[bool] = False
    """Whether it needs whole weights. If so, a run refuses it under FSDP, which gives each rank a part of them."""

    run: RunState
    """Where the run stands. Under a stock Trainer `setup` sets it, so a subclass's `setup` must call this one's."""

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        StepHooks.of(trainer).setup(trainer, pl_module, stage)

    def on_step_end(self) -> None:
        """Called after each optimizer step."""

    def measure(self) -> dict[str, float]:
        """Return values for the log. It is called every `trainer.log_every_n_steps`, and at the last step."""
        return {}

    def on_validated(self, metrics: dict[str, float]) -> None:
        """Called after each validation, before its checkpoint is saved. What it adds to `metrics` is logged."""

    def on_logged(self, values: dict[str, float]) -> None:
        """Called with the `values` of a line that the log has just got."""


class StepHooks(pl.Callback):
    """Keeps the `RunState`, and calls the four hooks above. A Trainer gets one as soon as it has such a callback."""

    def __init__(self, run: RunState | None = None) -> None:
        """With `run`, its owner also says when a line of the log is complete, by calling `announce`."""
        self.is_owned, self.run = run is not None, run or RunState(None, None, -1, None, "min")
        self.validated: dict[str, float] = {}
        self.withdraw: Callable[[set[str]], None] = set.clear
        """Told of the values that were logged, and that a callback has then replaced."""
        self.began = time.perf_counter()

    @staticmethod
    def of(trainer: Any) -> "StepHooks":
        if not (found := [callback for callback in trainer.callbacks if isinstance(callback, StepHooks)]):
            found, savers = [StepHooks()], trainer.checkpoint_callbacks
            trainer.callbacks = [*(other for other in trainer.callbacks if other not in savers), *found, *savers]
        return found[0]

    def setup(self, trainer: Any, pl_module: pl.LightningModule, stage: str) -> None:
        run, self.callbacks = self.run, [callback for callback in trainer.callbacks if isinstance(callback, Callback)]
        if not self.is_owned and run.task is not pl_module:
            watchers = (c for c in (trainer.checkpoint_callback, trainer.early_stopping_callback) if c and c.monitor)
            run.monitor, run.mode = next(((c.monitor, c.mode) for c in watchers), (None, "min"))
            run.seed = trainer.strategy.broadcast(torch.initial_seed())
            run.seed = pl_module.seed if isinstance(pl_module, Task) else run.seed
        run.task, run.data = pl_module, trainer.datamodule
        for callback in self.callbacks:
            callback.run = run
        for own in (callback for callback in trainer.callbacks if type(callback).__module__.startswith("lehr.")):
            internals.skip_idle_hooks(own)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.run.step, self.run.max_steps = trainer.global_step, total_steps(trainer)
        data = trainer.datamodule  # type: ignore[attr-defined]
        is_whole = (
            isinstance(data, DataModule)
            and trainer.num_training_batches >= data.training_order(0, trainer.world_size).batches_per_epoch
        )
        self.order = data.training_order(0, trainer.world_size) if is_whole else None
        self.began = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        run = self.run
        if self.order:
            run.examples = self.order.examples_before(internals.batches_done(trainer, in_all=True) + 1)
        else:
            run.examples += _size_of(batch) * trainer.world_size
        if trainer.global_step == run.step:
            return  # the gradient is still being accumulated
        previous, run.step = run.step, trainer.global_step
        for callback in self.callbacks:
            callback.on_step_end()
        run.train_seconds += time.perf_counter() - self.began
        if has_passed(trainer.log_every_n_steps, previous, run.step) or run.step == run.max_steps:
            values = {name: value for callback in self.callbacks for name, value in callback.measure().items()}
            self._log(trainer, values, values)
        self.began = time.perf_counter()

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.earlier = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        logged = {name: float(v) for name, v in trainer.callback_metrics.items() if v is not self.earlier.get(name)}
        self.validated = dict(logged)
        for callback in self.callbacks:
            callback.on_validated(self.validated)
        added = {name: value for name, value in self.validated.items() if value is not logged.get(name)}
        self.withdraw(added.keys() & logged.keys())
        trainer.callback_metrics.update({name: torch.tensor(v, dtype=torch.float64) for name, v in added.items()})
        self._log(trainer, added, self.validated)
        trainer.should_stop = trainer.should_stop or self.run.stop_reason is not None
        self.began = time.perf_counter()

    def announce(self, line: dict[str, float]) -> None:
        for callback in self.callbacks:
            callback.on_logged(line)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self.run, name) for name in ("seed", "step", "examples")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self.run).update(state_dict)

    def _log(self, trainer: pl.Trainer, new: dict[str, float], line: dict[str, float]) -> None:
        if new:
            internals.log_now(trainer, new)
        if not self.is_owned:
            self.announce(line)


def total_steps(trainer: pl.Trainer) -> int:
    """The steps that a run will take, if each optimizer takes one for a batch; -1 if there is no telling."""
    batches, epochs = trainer.num_training_batches, trainer.max_epochs or 0
    if epochs < 0 or math.isinf(batches):
        return trainer.max_steps
    each = getattr(trainer.lightning_module, "steps_per_batch", None) or max(1, len(trainer.optimizers))
    steps = math.ceil(batches / trainer.accumulate_grad_batches) * epochs * each
    return steps if trainer.max_steps < 0 else min(steps, trainer.max_steps)


def _size_of(batch: Any) -> int:
    """The length of its first tensor."""
    if isinstance(batch, Mapping | list | tuple):
        return next(filter(None, map(_size_of, batch.values() if isinstance(batch, Mapping) else batch)), 0)
    return len(batch) if isinstance(batch, torch.Tensor) and batch.ndim else 0
