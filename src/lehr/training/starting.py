"""The point from which a run goes on: its latest checkpoint, one from outside, or its beginning."""

import logging
import math
from dataclasses import asdict

import torch

from lehr.callbacks.exact_resume import STATE_KEY
from lehr.errors import InputError
from lehr.files.atomic import set_aside
from lehr.loggers.recorder import Recorder
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint, Checkpoints, load_lightning_checkpoint
from lehr.training.assembly import Assembly
from lehr.training.checkpointing import Progress, limits
from lehr.training.extending import Extension
from lehr.training.provenance import changes_that_affect_results, provenance
from lehr.training.restoring import schedule_length
from lehr.training.settings import TrainerSettings
from lehr.training.upgrading import upgraded
from lehr.values import amount

log = logging.getLogger(__name__)


def rewind(recorder: Recorder, assembly: Assembly, extended: Extension | None) -> Checkpoint | None:
    """Put the folder as it was when its latest good checkpoint was saved, and return that checkpoint."""
    start = Checkpoints(recorder.folder.checkpoints).latest()
    start = start and upgraded(start, assembly, recorder.folder)
    if start is None and (reached := recorder.record["step"]):
        kept = [set_aside(path).name for path in (recorder.folder.metrics_path, recorder.folder.record_path)]
        log.warning(
            "No checkpoint is left of its %d steps, so the run starts again. It keeps %s and %s.", reached, *kept
        )
    progress = Progress(**start[PROGRESS_KEY]) if start else Progress()
    step = start["global_step"] if start else 0
    recorder.folder.read_history(progress.lines, step)
    recorder.metrics_log.rewind(progress.lines, step)
    recorder.update(status="running", error=None, **progress.as_record(step) | {"lines": recorder.metrics_log.length})
    start = extended.applied_to(start, recorder) if extended else start
    recorder.folder.write_config(assembly.plan.as_config())
    return start


def from_ckpt_path(assembly: Assembly) -> Checkpoint | None:
    """The checkpoint at `ckpt_path`, for a new log and best step; None if only its weights are to be tested."""
    assert assembly.plan.ckpt_path
    checkpoint = load_lightning_checkpoint(assembly.plan.ckpt_path)
    log.info("Starting from %s", assembly.plan.ckpt_path)
    if assembly.plan.trainer.max_steps == 0:
        assembly.task.on_load_checkpoint(checkpoint)
        assembly.begin_with(checkpoint["state_dict"])
        return None
    if "optimizer_states" not in checkpoint:
        raise InputError(f"{assembly.plan.ckpt_path} holds only weights, so training cannot go on from it.")
    states = [state | {"loggers": []} for state in checkpoint.get(STATE_KEY, ())]
    return checkpoint | {PROGRESS_KEY: asdict(Progress()), STATE_KEY: states}


def announce(recorder: Recorder, assembly: Assembly, start: Checkpoint | None) -> None:
    """Say what is trained and from where, and warn of what has changed since a resumed run was saved."""
    plan, steps = assembly.plan, assembly.plan.trainer.max_steps
    if start is None:
        trained = (w for w in assembly.task.parameters() if w.requires_grad and not torch.nn.parameter.is_lazy(w))
        size = f" ({weights:,} weights)" if (weights := sum(weight.numel() for weight in trained)) else ""
        work = f"Training {plan.name}{size}{_length(plan.trainer)}" if plan.train else f"Testing {plan.name}{size}"
        log.info("%s", f"{work}, in {recorder.folder.path}")
        return
    place = f"at step {start['global_step']:,}" + f" of {steps:,}" * (steps >= 0)
    log.info("%s", f"Resuming {plan.name} {place}, in {recorder.folder.path}")
    if changes := changes_that_affect_results(recorder.record, provenance(plan.trainer)):
        log.warning("%s, so the result may differ slightly from an unbroken run's.", "; ".join(changes))
    is_extended = start[PROGRESS_KEY]["ended_under"] not in (None, limits(plan))
    for name, schedule in plan.schedules.items():
        end = schedule.arguments.get("total_steps", math.inf)
        end = (schedule_length(start) or math.inf) if end is None else end
        if end < steps or (is_extended and end <= start["global_step"]):
            value = schedule.build(total_steps=end)(int(end))
            advice = f" To stretch it, extend the run with schedules.{name}.total_steps=null." * is_extended
            log.warning("schedules.%s ends at step %d, and stays at %g from there.%s", name, end, value, advice)


def _length(settings: TrainerSettings) -> str:
    if settings.max_steps >= 0:
        return f" for {settings.max_steps:,} steps"
    epochs = settings.max_epochs or 0
    return f" for {amount(epochs, 'epoch')}" if epochs > 0 else ""
