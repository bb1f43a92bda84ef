"""Applies each schedule to the number that it governs, and logs it."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback
from lehr.core import Schedule, Task

LEARNING_RATE = "lr"


def set_scheduled_values(task: Task, schedules: Mapping[str, Schedule], step: int) -> None:
    for name in schedules.keys() & task.schedulable:
        setattr(task, name, schedules[name](step))


def callback_numbers(callbacks: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The schedule names of callbacks or their classes, each with its callback's key and its argument."""
    pairs = ((key, name) for key, callback in callbacks.items() for name in getattr(callback, "schedulable", ()))
    return {f"{key}_{name}": (key, name) for key, name in pairs}


class ScheduledValues(Callback):
    """The update from step s to s + 1, a validation at step s and the log's line for s all see the value at s."""

    def __init__(self, schedules: Mapping[str, Schedule], callbacks: Mapping[str, Any]) -> None:
        self.schedules = schedules
        numbers = callback_numbers(callbacks).items()
        self.of_callbacks = [
            (callbacks[key], field, schedules[name]) for name, (key, field) in numbers if name in schedules
        ]

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.on_validation_start(trainer, pl_module)
        if LEARNING_RATE in self.schedules:
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = self.schedules[LEARNING_RATE](self.run.step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        set_scheduled_values(self.run.task, self.schedules, self.run.step)
        for callback, field, schedule in self.of_callbacks:
            setattr(callback, field, schedule(self.run.step))

    def measure(self) -> dict[str, float]:
        return {f"schedule/{name}": schedule(self.run.step) for name, schedule in self.schedules.items()}
