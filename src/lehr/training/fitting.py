"""Lightning's Trainer, set up for one endless epoch in which everything follows from the step."""

import itertools
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.profilers import SimpleProfiler
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from lehr.callbacks import Callback, RunState
from lehr.callbacks.evaluation import Evaluation
from lehr.callbacks.gradients import GradientGuard
from lehr.callbacks.losses import TrainingLosses
from lehr.callbacks.scheduling import ScheduledValues, set_scheduled_values
from lehr.core import Task
from lehr.errors import InputError
from lehr.signals import StopRequest
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint, RunCheckpointIO
from lehr.training import machine, ranks
from lehr.training.assembly import Assembly
from lehr.training.plan import Plan, TrainerSettings
from lehr.training.recorder import Recorder
from lehr.training.supervisor import PRUNED, Progress, Supervisor

_HOOKS_OF_EVERY_STEP = (
    *("on_train_batch_start", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step", "on_train_batch_end"),
)


def fit(assembly: Assembly, start: Checkpoint | None, request: StopRequest, recorder: Recorder | None) -> str | None:
    """Train from `start`, or from the beginning, to the run's end. If that came early, return the reason."""
    plan, settings = assembly.plan, assembly.plan.trainer
    progress = Progress(**start[PROGRESS_KEY]) if start else Progress()
    run = _run_state(assembly, start["global_step"] if start else 0)
    stopped_early = progress.stop_reason is not None and progress.max_steps == run.max_steps
    if progress.stop_reason == PRUNED and ranks.share(recorder is not None and recorder.pruner is None):
        stopped_early = False  # outside its search, a pruned run goes on
    if start and progress.best_step is not None and (run.step >= run.max_steps or stopped_early):
        return progress.stop_reason
    if start:
        restore(assembly.task, plan, start)
    assembly.prepare()

    chosen = {key: component.build() for key, component in plan.callbacks.items()}
    callbacks: list[pl.Callback] = [
        ScheduledValues(plan.build_schedules(), chosen),
        TrainingLosses(settings.log_every_n_steps),
        GradientGuard(settings.gradient_clip_val),
        Evaluation(),
        *chosen.values(),
    ]
    own = [callback for callback in callbacks if isinstance(callback, Callback)]
    supervisor = Supervisor(assembly, own, progress, request, recorder)
    for callback in (*own, supervisor):
        callback.run = run
    run.train_seconds, run.examples = progress.train_seconds, supervisor.examples_at(run.step)

    checkpoint_io = RunCheckpointIO(recorder.checkpoints if recorder else None, start)
    profiler = SimpleProfiler(recorder.folder.path, "profile") if settings.profile and recorder else None
    with _trainer(settings, [*callbacks, supervisor], [checkpoint_io], profiler=profiler) as trainer:
        trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = run.step
        path = "last.ckpt" if start else None
        if run.step < run.max_steps:
            trainer.fit(assembly.task, datamodule=assembly.data, ckpt_path=path)
        else:
            trainer.validate(assembly.task, datamodule=assembly.data, ckpt_path=path, verbose=False)
    return run.stop_reason


def evaluate(assembly: Assembly, checkpoint: Checkpoint, split: Literal["val", "test"]) -> Evaluation:
    restore(assembly.task, assembly.plan, checkpoint)
    assembly.prepare()
    evaluation = Evaluation()
    evaluation.run = _run_state(assembly, checkpoint["global_step"])
    with _trainer(assembly.plan.trainer, [evaluation], []) as trainer:
        measure = trainer.test if split == "test" else trainer.validate
        measure(assembly.task, datamodule=assembly.data, verbose=False)
    return evaluation


def restore(task: Task, plan: Plan, checkpoint: Checkpoint) -> None:
    """Give the task a checkpoint's weights, and the values that its schedules had then."""
    try:
        task.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise InputError(f"the checkpoint does not fit this model:\n{str(error).splitlines()[1].strip()}") from error
    set_scheduled_values(task, plan.build_schedules(), checkpoint["global_step"])


def _run_state(assembly: Assembly, step: int) -> RunState:
    plan = assembly.plan
    return RunState(assembly.task, assembly.data, plan.trainer.max_steps, plan.monitor.metric, plan.monitor.mode, step)


class _Launched(LightningEnvironment):
    """The ranks exist already. Naming an environment also keeps Lightning from acting on Slurm's variables."""

    @property
    def creates_processes_externally(self) -> bool:
        return True


@contextmanager
def _trainer(
    settings: TrainerSettings, callbacks: list[pl.Callback], plugins: list[Any], **options: Any
) -> Iterator[pl.Trainer]:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module=r"pytorch_lightning\.|lightning_fabric\.")
        warnings.filterwarnings("ignore", "Grad strides do not match")  # for one channel, both layouts are the same
        trainer = pl.Trainer(
            accelerator="cuda" if machine.uses_gpu(settings) else "cpu",
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            # Without the search for unused parameters, DDP regroups its buckets after a process's first step,
            # which changes the order of sums, so a resumed run would differ.
            strategy=DDPStrategy(find_unused_parameters=True) if settings.world_size > 1 else "auto",
            precision=settings.precision,
            plugins=[_Launched(), *plugins],
            callbacks=callbacks,
            max_steps=settings.max_steps,
            max_epochs=-1,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            check_val_every_n_epoch=None,
            val_check_interval=1,  # the supervisor decides, at each batch's end
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            inference_mode=False,
            detect_anomaly=settings.detect_anomaly,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        for callback, hook in itertools.product(callbacks, _HOOKS_OF_EVERY_STEP):
            if getattr(type(callback), hook) is getattr(pl.Callback, hook):
                setattr(callback, hook, None)  # Lightning then skips it, where calling it would cost each step
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        try:
            yield trainer
        finally:
            trainer.fit_loop.teardown()  # after a stop inside a validation, Lightning would leave the loader's workers
