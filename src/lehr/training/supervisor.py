"""The callback that ends each step: it logs, validates, saves and stops, in the one order that resumes exactly.

A checkpoint is only taken when its step is over: after the optimizer, the validation if one is due, and the log's line.
"""

import math
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks import Callback
from lehr.callbacks.evaluation import Evaluation
from lehr.callbacks.losses import diverged
from lehr.callbacks.scheduling import ScheduledValues
from lehr.errors import InputError, Interrupted, advice
from lehr.signals import StopRequest
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint
from lehr.training import ranks
from lehr.training.assembly import Assembly
from lehr.training.recorder import Recorder

PRUNED = "pruned"


@dataclass
class Progress:
    """What a checkpoint holds besides Lightning's own state."""

    best_step: int | None = None
    best_metrics: dict[str, float] = field(default_factory=dict)
    train_seconds: float = 0.0
    max_steps: int = 0
    stop_reason: str | None = None


class Supervisor(Callback):
    """It comes last among the callbacks. Only rank 0 has a recorder."""

    def __init__(
        self,
        assembly: Assembly,
        callbacks: list[Callback],
        progress: Progress,
        request: StopRequest,
        recorder: Recorder | None,
    ) -> None:
        self.settings = assembly.plan.trainer
        self.order = assembly.data.training_order(world_size=self.settings.world_size)
        self.callbacks, self.progress, self.request, self.recorder = callbacks, progress, request, recorder
        self.evaluation = next(callback for callback in callbacks if isinstance(callback, Evaluation))
        self.scheduled = next(callback for callback in callbacks if isinstance(callback, ScheduledValues))
        self.line: dict[str, float] = {}
        self.step_began = self.saved_at = time.perf_counter()

    def examples_at(self, step: int) -> int:
        return self.order.examples_before(step * self.settings.accumulate_grad_batches)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run.step == 0 and self.progress.best_step is None:
            self._log(self.scheduled.measure())
        self.step_began = self.saved_at = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        run, settings = self.run, self.settings
        trainer.val_check_batch = math.inf  # Lightning reads this next, to decide whether to validate
        if trainer.global_step == run.step:
            return  # the gradient is still being accumulated
        run.step, run.examples = trainer.global_step, self.examples_at(trainer.global_step)
        for callback in self.callbacks:
            callback.on_step_end()
        run.train_seconds += time.perf_counter() - self.step_began
        is_last = run.step >= run.max_steps
        if is_last or run.step % settings.log_every_n_steps == 0:
            self.line = {name: value for callback in self.callbacks for name, value in callback.measure().items()}
        if is_last or run.step % settings.val_check_interval == 0:
            self._require_finite_weights()
            trainer.val_check_batch = 1
        else:
            self._end_step(trainer, validated=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, metrics = self.run, dict(self.evaluation.metrics)
        for callback in self.callbacks:
            if run.monitor in metrics:
                callback.on_validated(metrics)
        if run.monitor not in metrics:
            raise InputError(f"monitor.metric={run.monitor}: no such metric.{advice(run.monitor, metrics)}")
        if run.improves(metrics[run.monitor], self.progress.best_metrics.get(run.monitor)):
            self.progress.best_step, self.progress.best_metrics = run.step, metrics
        self.line |= metrics if run.step else self.scheduled.measure() | metrics
        pruner = self.recorder.pruner if self.recorder else None
        if ranks.share(pruner is not None and run.step < run.max_steps and pruner(run.step, metrics[run.monitor])):
            run.stop_reason = run.stop_reason or PRUNED
        trainer.should_stop = run.stop_reason is not None
        self._end_step(trainer, validated=True)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint) -> None:
        checkpoint[PROGRESS_KEY] = asdict(self.progress)

    def _end_step(self, trainer: Trainer, validated: bool) -> None:
        if self.line:
            self._log(self.line)
            self.line = {}
        is_due = time.perf_counter() - self.saved_at >= 60 * self.settings.checkpoint_minutes
        signal_number, due_somewhere = ranks.largest(self.request.signal_number, is_due)
        if validated or signal_number or due_somewhere:
            self._save(trainer)
        if signal_number:
            raise Interrupted(signal_number)
        self.step_began = time.perf_counter()

    def _log(self, values: dict[str, float]) -> None:
        if self.recorder:
            self.recorder.log(self.run.step, values)
        for callback in self.callbacks:
            callback.on_logged(values)

    def _save(self, trainer: Trainer) -> None:
        self._require_finite_weights()
        run, progress = self.run, self.progress
        progress.train_seconds, progress.max_steps = run.train_seconds, run.max_steps
        progress.stop_reason = run.stop_reason
        if self.recorder:
            self.recorder.metrics_log.sync()
        trainer.save_checkpoint("last.ckpt", weights_only=False)  # False: with the optimizer's state
        if self.recorder:
            self.recorder.saved(run.step, asdict(progress))
        self.saved_at = time.perf_counter()

    def _require_finite_weights(self) -> None:
        for name, weight in self.run.task.named_parameters():
            if not weight.isfinite().all():
                raise diverged(f"the weight {name} holds NaN or infinity", self.run.step)
