"""Fitting and evaluating an assembly: the one path that every module takes."""

import signal
import threading
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lehr.callbacks import NaNGuard, RunState, ScheduledValues
from lehr.callbacks.base import StepHooks
from lehr.callbacks.exact_resume import STATE_KEY
from lehr.callbacks.exact_resume.module_state import ModuleState
from lehr.callbacks.scheduling import callback_numbers
from lehr.config.composition import scheduled_key
from lehr.core import Totals
from lehr.core.internals import lightning_of
from lehr.core.task_metrics import TaskMetrics
from lehr.errors import InputError, Interrupted
from lehr.loggers.recorder import LineLogger, Recorder
from lehr.signals import StopRequest
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint
from lehr.training import ranks
from lehr.training.assembly import Assembly
from lehr.training.checkpointing import PRUNED, Progress, Pruned, Pruner, RunCheckpoints, limits
from lehr.training.components import is_a
from lehr.training.plan import Plan
from lehr.training.trainer import START, build_trainer, clips_itself, lightning_messages
from lehr.values import flatten


def fit(
    assembly: Assembly,
    start: Checkpoint | None,
    request: StopRequest,
    recorder: Recorder | None = None,
    pruner: Pruner | None = None,
) -> str | None:
    """Train from `start`, or from the beginning, to the run's end. If that came early, return the reason."""
    plan, module = assembly.plan, assembly.task
    progress = Progress(**start[PROGRESS_KEY]) if start else Progress()
    is_released = progress.stop_reason == PRUNED and ranks.share(pruner is None)  # outside its search, it goes on
    if progress.ended_under == limits(plan) and not is_released:
        return progress.stop_reason
    if start and plan.is_task:
        restore(module, plan, start)
    _prepare(assembly)

    hooks = _hooks(assembly)
    hooks.run.train_seconds = progress.train_seconds
    lines = LineLogger(recorder, lambda: module.global_step, has_epochs=not plan.is_task)
    lines.on_line = hooks.announce
    checkpoints = RunCheckpoints(assembly, hooks, lines, progress, request, pruner)
    schedules = ScheduledValues(plan.build_schedules(), assembly.callbacks, _base_rate(assembly))
    guard = NaNGuard(plan.trainer.gradient_clip_val if clips_itself(plan) else None)
    own = [checkpoints, *[TaskMetrics(module)] * plan.is_task, schedules, guard]
    watchers = [each for each in assembly.callbacks.values() if is_a(type(each), "callbacks.EarlyStopping")]
    callbacks = [*own, *(each for each in assembly.callbacks.values() if each not in watchers), hooks, *watchers]
    # A frozen part is rightly in evaluation mode. Lightning's warning is for one that trains so.
    resting = (part for part in module.modules() if not part.training)
    is_frozen = not any(weight.requires_grad for part in resting for weight in part.parameters())
    with lightning_messages(*[r"Found \d+ module\(s\) in eval mode"] * (plan.is_task and is_frozen)):
        trainer = build_trainer(
            plan, assembly.trainer_arguments, callbacks, [*assembly.loggers, lines], assembly.folder, start
        )
        try:
            if plan.trainer.max_steps == 0:
                schedules.end_at(0)
                trainer.validate(module, datamodule=assembly.data, verbose=False)
                lines.log_metrics(schedules.measure())
                checkpoints.on_train_end(trainer, module)
            else:
                trainer.fit(module, datamodule=assembly.data, ckpt_path=START if start else None)
        except Pruned:
            pass
        except lightning_of(module, ".utilities.exceptions").SIGTERMException:  # just before `checkpoints` took over
            raise Interrupted(signal.SIGTERM) from None
    if progress.best_step is None and progress.stop_reason != PRUNED:
        raise InputError("there was nothing to train on: the loader is empty, or a limit of the trainer is 0.")
    return progress.stop_reason


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    totals: Totals


def evaluate(
    assembly: Assembly, checkpoint: Checkpoint, split: Literal["val", "test"], recorder: Recorder | None = None
) -> Evaluation:
    """With a recorder, what is logged goes into the run's log, at its last step."""
    plan, module = assembly.plan, assembly.task
    if plan.is_task:
        restore(module, plan, checkpoint)
    _prepare(assembly)
    metrics = TaskMetrics(module)
    lines = LineLogger(recorder, lambda: recorder.record["step"] if recorder else 0, has_epochs=False)
    callbacks = [
        _Restoring(plan, checkpoint),
        *[metrics] * plan.is_task,
        *assembly.callbacks.values(),
        _hooks(assembly),
    ]
    with lightning_messages():
        loggers, alone = [*assembly.loggers, lines], not assembly.shares_evaluation
        trainer = build_trainer(plan, assembly.trainer_arguments, callbacks, loggers, assembly.folder, alone=alone)
        measure = trainer.test if split == "test" else trainer.validate
        results = measure(module, datamodule=assembly.data, verbose=False)
    return Evaluation({name: value for result in results for name, value in result.items()}, metrics.totals)


def restore(module: LightningModule, plan: Plan, checkpoint: Checkpoint) -> None:
    """Give the module a checkpoint's weights, and the values that its schedules had then."""
    try:
        module.on_load_checkpoint(checkpoint := dict(checkpoint))
        module.load_state_dict(checkpoint["state_dict"], module.strict_loading)
    except RuntimeError as error:
        raise InputError(f"the checkpoint does not fit this model:\n{str(error).splitlines()[1].strip()}") from error
    names = plan.schedules.keys() - callback_numbers({key: part.cls for key, part in plan.callbacks.items()}).keys()
    schedules = ScheduledValues({name: plan.schedules[name].build() for name in names})
    schedules.end_at(checkpoint.get("callbacks", {}).get(schedules.state_key, {}).get("length") or 0)
    schedules.apply(module, checkpoint["global_step"])


class _Restoring(Callback):
    """Loads a plain module once its own `setup` has made its layers. Lightning's way would load the callbacks too."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint) -> None:
        self.plan, self.checkpoint, self.handler = plan, checkpoint, signal.getsignal(signal.SIGTERM)

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        if (name := type(trainer.datamodule).__qualname__) in self.checkpoint:
            trainer.datamodule.load_state_dict(self.checkpoint[name])

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)  # Lightning's own would end the process with exit code 0
        if not self.plan.is_task:
            with torch.inference_mode(False):
                ModuleState(pl_module).restore(self.checkpoint[STATE_KEY][0]["module"])
                restore(pl_module, self.plan, self.checkpoint)
            (pl_module.on_test_model_eval if trainer.testing else pl_module.on_validation_model_eval)()

    on_validation_start = on_test_start


def _prepare(assembly: Assembly) -> None:
    """Each stage starts from the same seed, so that a `setup` which splits at random always splits alike."""
    if assembly.has_splits:
        assembly.data.prepare_for(assembly.task)
    lightning_of(assembly.task).seed_everything(assembly.plan.seed % 2**32, verbose=False)


def _hooks(assembly: Assembly) -> StepHooks:
    plan = assembly.plan
    monitor = (plan.monitor.metric, plan.monitor.mode)
    return StepHooks(RunState(assembly.task, assembly.data, plan.trainer.max_steps, *monitor, seed=plan.seed))


def _base_rate(assembly: Assembly) -> float:
    """The rate that `${base:}` stood for; with 1, the schedule is a factor."""
    config = flatten(assembly.plan.as_config())
    if assembly.plan.is_task and assembly.plan.optimizer:
        return assembly.task.optimizer_recipe.lr
    return config.get(scheduled_key("lr", config)) or 1.0
