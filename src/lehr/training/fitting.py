"""Fitting and evaluating an assembly: the one path that every module takes."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from lehr.callbacks import NaNGuard, RunState, ScheduledValues
from lehr.callbacks.base import StepHooks
from lehr.callbacks.instrument import Instrument
from lehr.callbacks.progress import Progress as ProgressLines
from lehr.config.resolving import scheduled_key
from lehr.core import Totals
from lehr.core.internals import lightning_of
from lehr.core.task_metrics import TaskMetrics
from lehr.errors import InputError, Pruned
from lehr.loggers.recorder import LineLogger, Recorder
from lehr.signals import StopRequest, promptly
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint
from lehr.training import ranks, sharding
from lehr.training.assembly import Assembly
from lehr.training.checkpointing import PRUNED, Progress, Pruner, RunCheckpoints, limits
from lehr.training.components import is_a
from lehr.training.extending import ZeroRateWarning
from lehr.training.restoring import Restoring, Starting, load_weights, restore
from lehr.training.trainer import START, build_trainer, clips_itself, lightning_messages
from lehr.values import flatten

STEPS_IN_ALL = "steps_in_all"
"""Under this key, a checkpoint that is evaluated may say how long its run went on."""


def fit(
    assembly: Assembly,
    start: Checkpoint | None,
    request: StopRequest,
    recorder: Recorder | None = None,
    pruner: Pruner | None = None,
) -> str | None:
    """Train from `start`, or from the beginning, to the run's end. If that came early, return the reason."""
    if assembly.plan.trainer.max_steps == 0:
        assembly = assembly.unsharded()
    elif assembly.is_sharded:  # FSDP changes a module for good, and the test needs it whole
        assembly = replace(assembly, task=copy.deepcopy(assembly.task))
    plan, module = assembly.plan, assembly.task
    progress = Progress(**start[PROGRESS_KEY]) if start else Progress()
    is_released = progress.stop_reason == PRUNED and ranks.share(pruner is None)  # outside its search, it goes on
    if progress.ended_under == limits(plan) and not is_released:
        return progress.stop_reason
    if start and plan.is_task:
        restore(module, plan, start)
    with promptly():
        _prepare(assembly)

    hooks = _hooks(assembly)
    hooks.run.train_seconds = progress.train_seconds
    lines = LineLogger(recorder, lambda: module.global_step, has_epochs=not plan.is_task)
    lines.on_line, hooks.withdraw = hooks.announce, lines.withdraw
    checkpoints = RunCheckpoints(assembly, hooks, lines, progress, request, pruner)
    schedules = ScheduledValues(plan.build_schedules(), assembly.callbacks, _base_rate(assembly))
    guard = NaNGuard(plan.trainer.gradient_clip_val if clips_itself(plan) else None)
    own = [checkpoints, *[TaskMetrics(module)] * plan.is_task, *[schedules] * bool(plan.schedules), guard]
    own += [*plan.fine_tuning.callbacks(), *([ZeroRateWarning()] if start else _starting(assembly))]
    watchers = [each for each in assembly.callbacks.values() if is_a(type(each), "callbacks.EarlyStopping")]
    callbacks = [*own, *(each for each in assembly.callbacks.values() if each not in watchers), hooks, *watchers]
    # A frozen part is rightly in evaluation mode. Lightning's warning is for one that trains so.
    resting = (part for part in module.modules() if not part.training)
    is_frozen = not any(weight.requires_grad for part in resting for weight in part.parameters())
    with lightning_messages(*[r"Found \d+ module\(s\) in eval mode"] * (plan.is_task and is_frozen)), promptly():
        trainer = build_trainer(
            plan, assembly.trainer_arguments, callbacks, [*assembly.loggers, lines], assembly.folder, start
        )
        try:
            if plan.trainer.max_steps == 0:
                schedules.end_at(0)
                _without_training(trainer, assembly)
                lines.log_metrics(schedules.measure() if plan.schedules else {})
                checkpoints.on_train_end(trainer, module)
            else:
                with _ckpt_path(assembly, start) as path:
                    trainer.fit(module, datamodule=assembly.data, ckpt_path=path)
        except Pruned:
            pass
    if progress.best_step is None and progress.stop_reason != PRUNED:
        if plan.ckpt_path:
            raise InputError(
                f"{plan.ckpt_path} is at the end of training. Raise the trainer's limit, or set train=false."
            )
        raise InputError("there was nothing to train on: the loader is empty, or a limit of the trainer is 0.")
    return progress.stop_reason


def _without_training(trainer: Any, assembly: Assembly) -> None:
    """Let the Trainer set the module up, so that it can be saved, and validate it if it can."""
    module = assembly.task
    if not assembly.plan.train and assembly.can("test"):  # the machine may have only the test data
        trainer.limit_test_batches = 0
        trainer.test(module, datamodule=assembly.data, verbose=False)
        load_weights(module, assembly.first_weights or module.state_dict())
    elif assembly.can("val"):
        trainer.validate(module, datamodule=assembly.data, verbose=False)
    else:
        trainer.fit(module, datamodule=assembly.data)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    totals: Totals


def evaluate(
    assembly: Assembly,
    checkpoint: Checkpoint,
    split: Literal["val", "test"],
    recorder: Recorder | None = None,
    more: Sequence[Instrument] = (),
) -> Evaluation:
    """Measure a checkpoint on a split. With a recorder, the metrics go into the run's log, at its last step."""
    assembly, plan, module = assembly.unsharded(), assembly.plan, assembly.task
    if plan.is_task:
        restore(module, plan, checkpoint)
    metrics = TaskMetrics(module)
    lines = LineLogger(recorder, lambda: recorder.record["step"] if recorder else 0, has_epochs=False)
    # `lehr eval` builds only those of the run's callbacks that add to its figures.
    own = [*assembly.callbacks.values()] or [ProgressLines(), *(p.build() for p in plan.instruments if p.cls.evaluates)]
    hooks = _hooks(assembly, checkpoint["global_step"])
    hooks.run.steps_in_all = checkpoint.get(STEPS_IN_ALL, 0)
    callbacks = [Restoring(plan, checkpoint), *[metrics] * plan.is_task, *own, *more, hooks]
    with lightning_messages(), promptly():
        _prepare(assembly)
        loggers, alone = [*assembly.loggers, lines], not assembly.shares_evaluation
        trainer = build_trainer(plan, assembly.trainer_arguments, callbacks, loggers, assembly.folder, alone=alone)
        measure = trainer.test if split == "test" else trainer.validate
        results = measure(module, datamodule=assembly.data, verbose=False)
    return Evaluation({name: value for result in results for name, value in result.items()}, metrics.totals)


def _starting(assembly: Assembly) -> list[Starting]:
    """The callback that gives a plain module its first weights. A task has them already."""
    if assembly.first_weights:
        return [Starting(partial(load_weights, weights=assembly.first_weights))]
    return [Starting(assembly.warm_start.apply)] if assembly.warm_start and not assembly.plan.is_task else []


def _ckpt_path(assembly: Assembly, start: Checkpoint | None) -> AbstractContextManager[str | None]:
    if assembly.folder and assembly.is_sharded:
        return sharding.fitting_from(start, assembly.folder)
    return nullcontext(START if start else None)


def _prepare(assembly: Assembly) -> None:
    """Prepare the data, and reseed: fitting and testing start from one seed, which Lightning's samplers read too."""
    if assembly.has_splits:
        assembly.data.prepare_for(assembly.task)
    lightning_of(assembly.task).seed_everything(assembly.plan.seed % 2**32, verbose=False)


def _hooks(assembly: Assembly, step: int = 0) -> StepHooks:
    plan = assembly.plan
    monitor = (plan.monitor.metric, plan.monitor.mode)
    return StepHooks(RunState(assembly.task, assembly.data, plan.trainer.max_steps, *monitor, step, seed=plan.seed))


def _base_rate(assembly: Assembly) -> float:
    """The rate that `${base:}` stood for; with 1, the schedule is a factor."""
    if assembly.plan.is_task and assembly.plan.optimizer:
        return assembly.task.optimizer_recipe.lr
    config = flatten(assembly.plan.as_config())
    return config.get(scheduled_key("lr", config)) or 1.0
