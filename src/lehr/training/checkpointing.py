"""`ExactResume` for a run's folder: it also says when to validate, keeps the best checkpoint, and asks the pruner."""

import logging
import math
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import StepHooks
from lehr.callbacks.exact_resume import ExactResume
from lehr.callbacks.gradients import require_finite_weights
from lehr.callbacks.pruning import place_in_training
from lehr.core import Task, internals
from lehr.core.task_metrics import has_passed
from lehr.errors import InputError, Interrupted, Pruned, advice
from lehr.loggers.recorder import LineLogger, Recorder, finite
from lehr.signals import StopRequest
from lehr.storage import configs
from lehr.storage.checkpoints import HARMLESS, INFO_KEY, PROGRESS_KEY, Checkpoint, Checkpoints, is_data
from lehr.storage.identity import Identity
from lehr.storage.records import FORMAT
from lehr.training import ranks, savers
from lehr.training.assembly import Assembly
from lehr.training.plan import Plan
from lehr.training.trainer import validation_interval

log = logging.getLogger(__name__)

PRUNED = "pruned"

Pruner: TypeAlias = Callable[[int, dict[str, float]], bool]
"""Given a step and the metrics there, whether a search wants the run to end."""


@dataclass
class Progress:
    """What a run's checkpoint holds besides Lightning's state and `ExactResume`'s."""

    best_step: int | None = None
    best_metrics: dict[str, float] = field(default_factory=dict)
    train_seconds: float = 0.0
    stop_reason: str | None = None
    lines: int = 0
    """Of metrics.jsonl."""
    ended_under: list[Any] | None = None
    """If training has ended, the run's `limits` then."""
    saved_files: list[str] | None = None
    """Of the run's `ModelCheckpoint`s."""

    def as_record(self, step: int) -> dict[str, Any]:
        """What run.json says beside the checkpoint at `step`."""
        best: dict[str, Any] = {"best_step": self.best_step, "metrics": self.best_metrics, "tested": []}
        timing = {"train_seconds": self.train_seconds}
        return {"step": step, "stop_reason": self.stop_reason, "timing": timing, "lines": self.lines} | best


def limits(plan: Plan) -> list[Any]:
    return [plan.trainer.max_steps, plan.trainer.max_epochs, plan.trainer_arguments.get("max_time")]


class RunCheckpoints(ExactResume):
    """Saves a checkpoint after each validation or, for a plain module that has none, after each epoch."""

    def __init__(
        self,
        assembly: Assembly,
        hooks: StepHooks,
        lines: LineLogger,
        progress: Progress,
        request: StopRequest,
        pruner: Pruner | None,
    ) -> None:
        plan, self.assembly = assembly.plan, assembly
        asked = assembly.exact_resume or ExactResume()
        minutes = min(plan.trainer.checkpoint_minutes, asked.minutes or math.inf)
        super().__init__(
            every_n_steps=asked.every_n_steps, minutes=minutes, seed=plan.seed if asked.seed is None else asked.seed
        )
        self.interval, self.limits, self.hooks, self.lines = validation_interval(plan), limits(plan), hooks, lines
        self.progress, self.request, self.pruner, self.recorder = progress, request, pruner, lines.recorder
        self.checkpoints = Checkpoints(self.recorder.folder.checkpoints) if self.recorder else self.checkpoints
        self.has_validated = self.is_judged = self.is_best = self.is_checked = False
        self.config_text = configs.as_text(plan.as_config())
        progress.stop_reason = progress.ended_under = None

    @property
    def latest(self) -> None:
        """The run has chosen its checkpoint already."""

    def is_due(self, trainer: Trainer, between_epochs: bool) -> bool:
        return self.is_judged or super().is_due(trainer, between_epochs)

    def warn(self, problem: str) -> None:
        if problem not in self._warned:
            log.warning("This run may not resume bit for bit: %s", problem)
        self._warned.add(problem)

    def require_loadable(self, checkpoint: Checkpoint) -> None:
        if keys := [key for key, value in checkpoint.items() if not is_data(value, HARMLESS)]:
            raise InputError(
                f"the checkpoint holds objects under {', '.join(keys)}, and a run loads only data.\n"
                "Let state_dict and on_save_checkpoint give tensors, arrays, numbers, text, lists and dictionaries."
            )

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        """Move and read the `ModelCheckpoint`s, to which a module's `configure_callbacks` has added by now."""
        super().setup(trainer, pl_module, stage)
        own, run = Path(self.assembly.folder or "", "checkpoints").resolve(), self.hooks.run
        names = {id(callback): name for name, callback in self.assembly.callbacks.items()}
        for saver in savers.savers_of(trainer):
            if Path(saver.dirpath or own).resolve() == own:  # where its last.ckpt would replace the run's
                saver.dirpath = str(own / names.get(id(saver), "lightning"))
            if saver.monitor and not run.monitor:
                run.monitor, run.mode = saver.monitor, saver.mode
                if self.recorder:
                    self.recorder.update(monitor={"metric": run.monitor, "mode": run.mode})

    def on_load_checkpoint(self, trainer: Any, pl_module: LightningModule, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(trainer, pl_module, checkpoint)
        savers.follow_a_move(trainer, checkpoint)
        if self.recorder and self.progress.saved_files is not None:
            savers.remove_later_files(trainer, self.recorder.folder.path, self.progress.saved_files)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Lightning reads `val_check_batch` next, to decide whether to validate. The last step always does."""
        if not pl_module.automatic_optimization and not internals.has_optimizer(trainer):
            internals.count_batch_as_step(trainer)
        step, previous = trainer.global_step, self.hooks.run.step
        if 0 <= trainer.max_steps <= step:
            trainer.val_check_batch = trainer.val_check_batch and 1
        elif self.interval:
            is_last = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
            trainer.val_check_batch = 1 if is_last or has_passed(self.interval, previous, step) else sys.maxsize

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        require_finite_weights(pl_module)
        self.has_validated = not trainer.sanity_checking

    def between_batches(self, trainer: Trainer, between_epochs: bool) -> None:
        self.lines.end_line()
        stands_for_validation = between_epochs and not trainer.enable_validation
        if self.has_validated or (stands_for_validation and not isinstance(trainer.lightning_module, Task)):
            self._judge(trainer, between_epochs)
            step = trainer.global_step if self.assembly.plan.is_task else place_in_training(trainer)
            if ranks.share(self.pruner is not None and self.pruner(step, finite(trainer.callback_metrics))):
                self.progress.stop_reason, self.progress.ended_under = PRUNED, self.limits
        super().between_batches(trainer, between_epochs)
        if self.progress.stop_reason == PRUNED:
            raise Pruned

    def on_train_end(self, trainer: Any, pl_module: LightningModule) -> None:
        self.lines.end_line()
        if self.has_validated or (
            self.assembly.plan.train and not (trainer.enable_validation and self.hooks.run.monitor)
        ):
            self._judge(trainer, between_epochs=True)
        if self.progress.best_step is None:
            if self.assembly.plan.train:
                monitor = self.hooks.run.monitor
                lack = "a finite number" if monitor in trainer.callback_metrics else "measured"
                log.warning("%s was never %s, so the last checkpoint counts as the best.", monitor, lack)
            self.progress.best_step, self.is_best = trainer.global_step, True
        if trainer.should_stop:
            self.progress.stop_reason = self.hooks.run.stop_reason or _why_stopped(trainer)
        self.progress.ended_under = self.limits
        super().on_train_end(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.is_best = self.progress.best_step == trainer.global_step
        super().on_fit_end(trainer, pl_module)

    def checkpoint(
        self, trainer: Trainer, epoch_stage: str | None = None, before_validation: bool = False
    ) -> Checkpoint:
        if not before_validation:  # which adds to this step's line
            self.lines.end_line()
        return super().checkpoint(trainer, epoch_stage, before_validation)

    def write(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        require_finite_weights(trainer.lightning_module)
        if not self.is_checked:
            self.require_loadable(checkpoint)
        if self.recorder:
            self._write_to(self.recorder, trainer, checkpoint)
        self.is_judged, self.is_best, self.is_checked = False, False, True
        self.hooks.began = time.perf_counter()

    def stop(self, trainer: Trainer, signal_number: int, exit_code: int) -> None:
        raise Interrupted(signal_number)

    def _write_to(self, recorder: Recorder, trainer: Trainer, checkpoint: Checkpoint) -> None:
        assembly, progress = self.assembly, self.progress
        progress.train_seconds, progress.lines = self.hooks.run.train_seconds, self.lines.state_dict()["lines"]
        progress.saved_files = savers.saved_files(trainer, recorder.folder.path)
        fields = progress.as_record(trainer.global_step)
        fields |= {} if assembly.plan.is_task else {"epoch": checkpoint["epoch"]}
        info = {INFO_KEY: vars(assembly.data.splits.info)} if assembly.has_splits else {}
        identity = Identity(recorder.record["id"], self.config_text, recorder.record | fields | {"format": FORMAT})
        self.checkpoints.save(checkpoint | info | {PROGRESS_KEY: asdict(progress)}, self.is_best, identity)
        recorder.update(**fields)

    def _judge(self, trainer: Trainer, between_epochs: bool) -> None:
        """Note whether this is the best step so far."""
        run, progress, self.has_validated, self.is_judged = self.hooks.run, self.progress, False, True
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        metrics = finite(self.hooks.validated if trainer.enable_validation else logged)
        if run.monitor and run.monitor not in logged:
            is_of_validation = run.monitor.startswith("val")
            if (trainer.enable_validation and is_of_validation) or (between_epochs and not is_of_validation):
                raise InputError(f"monitor.metric={run.monitor}: no such metric.{advice(run.monitor, logged)}")
            return
        value = ranks.share(logged[run.monitor]) if run.monitor else None  # without sync_dist, ranks may disagree
        if value is not None and not math.isfinite(value):
            return
        if value is None or run.improves(value, progress.best_metrics.get(run.monitor or "")):
            progress.best_step, self.is_best = trainer.global_step, True
            progress.best_metrics = (
                metrics | {run.monitor: value} if run.monitor and value is not None else progress.best_metrics | metrics
            )


def _why_stopped(trainer: Any) -> str:
    for callback in trainer.callbacks:
        if message := getattr(callback, "stopping_reason_message", None):
            return message.partition(". ")[0].removeprefix("Monitored metric ")
        if hasattr(callback, "time_remaining") and (callback.time_remaining() or 1) <= 0:
            return "its time was up"
    return "the module or a callback asked to stop"
