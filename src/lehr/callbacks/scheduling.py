"""Applies each schedule to the number that it governs, and logs it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback, total_steps
from lehr.core import internals
from lehr.errors import InputError

LEARNING_RATE = "lr"


def callback_numbers(callbacks: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The schedule names of callbacks or their classes, each with its callback's key and its argument."""
    pairs = ((key, name) for key, callback in callbacks.items() for name in getattr(callback, "schedulable", ()))
    return {f"{key}_{name}": (key, name) for key, name in pairs}


class ScheduledValues(Callback):
    """Sets the learning rate and other numbers from their schedules at each step, and logs them as `schedule/NAME`.

    The update from step s to s + 1, a validation at step s and the log's line for s all see the value at s.

    Args:
        schedules: functions of the step, by name: "lr", an attribute or hyperparameter of the module, or
            CALLBACK_ARGUMENT. One whose `total_steps` is None gets the run's length.
        callbacks: those whose arguments are scheduled, by the name that stands for CALLBACK.
        base_lr: a parameter group with this rate gets the schedule's value, and the others keep their proportion to
            it. By default it is the first group's rate.
    """

    def __init__(
        self,
        schedules: Mapping[str, Callable[[int], float]],
        callbacks: Mapping[str, Any] | None = None,
        base_lr: float | None = None,
    ) -> None:
        self.schedules, self.callbacks, self.base_lr = dict(schedules), callbacks or {}, base_lr
        self.numbers = callback_numbers(self.callbacks)
        self.length: int | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Here the groups still have the module's own rates, not a checkpoint's."""
        self.own_rates = [[float(group["lr"]) for group in each.param_groups] for each in trainer.optimizers]
        if LEARNING_RATE in self.schedules and trainer.lr_scheduler_configs:
            raise InputError("the module has a scheduler of its own, which the schedule for lr would undo. Drop one.")
        for name in self.schedules.keys() - self.numbers.keys() - {LEARNING_RATE}:
            if not hasattr(pl_module, name) and name not in pl_module.hparams:
                raise InputError(
                    f"{name} has a schedule, but is neither an attribute nor a hyperparameter of the module."
                )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.end_at(self.length or total_steps(trainer))
        if trainer.global_step == 0 and self.schedules:
            internals.log_now(trainer, self._values(0))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.apply(pl_module, trainer.global_step)
        if LEARNING_RATE in self.schedules:
            value, base = self.schedules[LEARNING_RATE](trainer.global_step), self.base_lr or self.own_rates[0][0]
            for optimizer, rates in zip(trainer.optimizers, self.own_rates, strict=True):
                for place, group in enumerate(optimizer.param_groups):
                    own = rates[place] if place < len(rates) else group.setdefault("initial_lr", group["lr"])
                    group["lr"] = value if own == base else value * (own / base)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.length is not None:
            self.apply(pl_module, trainer.global_step)

    def end_at(self, length: int) -> None:
        """Give the run's `length`, in steps, to each schedule whose `total_steps` is None."""
        for name, schedule in self.schedules.items():
            if getattr(schedule, "total_steps", 0) is None:
                if length < 0:
                    raise InputError(f"the run's length is not known, so the schedule for {name} needs total_steps.")
                self.schedules[name] = copy.copy(schedule)
                vars(self.schedules[name])["total_steps"] = length
        self.length = length

    def apply(self, module: LightningModule, step: int) -> None:
        """Set every scheduled number but the learning rate to its value at `step`."""
        for name, schedule in self.schedules.items():
            if name in self.numbers:
                setattr(self.callbacks[self.numbers[name][0]], self.numbers[name][1], schedule(step))
            elif name != LEARNING_RATE:
                if name in module.hparams:
                    module.hparams[name] = schedule(step)
                if hasattr(module, name):
                    setattr(module, name, schedule(step))

    def measure(self) -> dict[str, float]:
        return self._values(self.run.step)

    def state_dict(self) -> dict[str, Any]:
        return {"length": self.length}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.length = state_dict["length"]

    def _values(self, step: int) -> dict[str, float]:
        return {f"schedule/{name}": schedule(step) for name, schedule in self.schedules.items()}
