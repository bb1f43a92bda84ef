"""A checkpoint of the first release, which trained in one endless epoch, in the form that `ExactResume` reads."""

import torch

from lehr.callbacks.exact_resume import STATE_KEY
from lehr.core import internals
from lehr.core.loaders import epoch_length
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import read_metrics
from lehr.training.assembly import Assembly
from lehr.training.checkpointing import limits


def upgraded(checkpoint: Checkpoint, assembly: Assembly, folder: RunFolder) -> Checkpoint:
    """The checkpoint in today's form. Its place in the data follows from its step, so the run ends as it would have."""
    if STATE_KEY in checkpoint:
        return checkpoint
    plan, step, progress = assembly.plan, checkpoint["global_step"], dict(checkpoint[PROGRESS_KEY])
    settings, callbacks = plan.trainer, dict(checkpoint["callbacks"])
    order, batches = assembly.data.training_order(0, settings.world_size), step * settings.accumulate_grad_batches
    loops = internals.placed(checkpoint["loops"], step, batches, epoch_length(order, settings.accumulate_grad_batches))

    steps_then = progress.pop("max_steps")
    has_ended = step >= settings.max_steps or (progress["stop_reason"] and steps_then == settings.max_steps)
    lines = read_metrics(folder.metrics_path)
    progress["ended_under"] = limits(plan) if has_ended else None
    progress["lines"] = sum(line["step"] <= step and not any(key.startswith("test/") for key in line) for line in lines)

    since_line, sums = step % settings.log_every_n_steps, callbacks.pop("TrainingLosses", {}).get("sums", {})
    weight = since_line * settings.accumulate_grad_batches
    losses = {name: [total * settings.accumulate_grad_batches, weight] for name, total in sums.items() if since_line}
    callbacks["TaskMetrics"] = {"ranks": [(losses, 0.0)] * settings.world_size}
    callbacks["StepHooks"] = {"step": step, "examples": order.examples_before(batches)}
    if (stopping := callbacks.pop("EarlyStopping", None)) and stopping["best"] is not None:
        patience = next(c.arguments["patience"] for c in plan.callbacks.values() if c.cls.__name__ == "EarlyStopping")
        best = torch.tensor(stopping["best"], dtype=torch.float64)
        callbacks["EarlyStopping"] = {
            "best_score": best,
            "wait_count": stopping["waited"],
            "patience": patience or 0,
            "stopped_epoch": 0,
        }
    state = [{"seed": plan.seed}] * settings.world_size
    return checkpoint | {"loops": loops, "callbacks": callbacks, PROGRESS_KEY: progress, STATE_KEY: state}
