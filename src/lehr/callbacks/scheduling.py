"""Applies each schedule to the number that it governs, and logs it."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback
from lehr.core import Schedule, Task

LEARNING_RATE = "lr"


def set_scheduled_values(task: Task, schedules: Mapping[str, Schedule], step: int) -> None:
    for name, schedule in schedules.items():
        if name != LEARNING_RATE:
            setattr(task, name, schedule(step))


class ScheduledValues(Callback):
    """The update from step s to s + 1, a validation at step s and the log's line for s all see the value at s."""

    def __init__(self, schedules: Mapping[str, Schedule]) -> None:
        self.schedules = schedules

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        set_scheduled_values(self.run.task, self.schedules, self.run.step)
        if LEARNING_RATE in self.schedules:
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = self.schedules[LEARNING_RATE](self.run.step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        set_scheduled_values(self.run.task, self.schedules, self.run.step)

    def measure(self) -> dict[str, float]:
        return {f"schedule/{name}": schedule(self.run.step) for name, schedule in self.schedules.items()}
