"""Raising a run's limit. Its schedules may change with it, and it does not go on at a learning rate of 0."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from lehr.callbacks import ScheduledValues
from lehr.callbacks.scheduling import LEARNING_RATE
from lehr.config import Catalog, Config
from lehr.config.resolving import scheduled_key
from lehr.errors import InputError
from lehr.loggers.recorder import Recorder
from lehr.storage import configs
from lehr.storage.checkpoints import Checkpoint, Checkpoints
from lehr.storage.configs import LIMIT_KEYS
from lehr.storage.identity import Identity
from lehr.storage.records import FORMAT
from lehr.training.plan import Plan, check
from lehr.training.restoring import schedule_length
from lehr.values import differences, flatten, is_under, with_value

log = logging.getLogger(__name__)

_LENGTH = f"schedules.{LEARNING_RATE}.total_steps"


@dataclass(frozen=True)
class Extension:
    """A stored run under a new plan, in which `keys` may differ."""

    stored: Config
    plan: Plan
    keys: tuple[str, ...] = LIMIT_KEYS
    is_stretched: bool = False

    def applied_to(self, start: Checkpoint | None, recorder: Recorder) -> Checkpoint | None:
        """Write the change into the record, and into the checkpoint, which is what says what the run is."""
        config, step = self.plan.as_config(), start["global_step"] if start else 0
        differing = differences(self.stored, config)
        changed = {key: list(pair) for key, pair in differing.items() if is_under(key, self.keys)}
        if start and self.is_stretched:
            for name in _open_ended(self.plan):
                changed.setdefault(f"schedules.{name}.total_steps", [schedule_length(start), None])
        if not changed:
            return start
        change = {"step": step, "time": datetime.now(UTC).isoformat(timespec="seconds"), "keys": changed}
        recorder.update(changes=[*recorder.record.get("changes", []), change])
        if start is None or changed.keys() <= set(LIMIT_KEYS):
            return start
        if self.is_stretched:  # schedules without `total_steps` then end where the run now does
            start = start | {"callbacks": start["callbacks"] | {ScheduledValues.__name__: {"length": None}}}
        identity = Identity(recorder.record["id"], configs.as_text(config), recorder.record | {"format": FORMAT})
        Checkpoints(recorder.folder.checkpoints).save(start, identity=identity)
        return start


def extension(stored: Config, plan: Plan, typed: Sequence[str], catalog: Catalog) -> Extension:
    """What may change when a stored run goes on under `plan`. `typed` holds the keys of the command.

    If the run gets longer, that includes its schedules, and their bases, which only set a height.
    """
    if not _is_longer(plan, stored):
        return Extension(stored, plan)
    for reason in filter(None, (part.build().why_not_extended() for part in plan.instruments)):
        raise InputError(f"this run cannot be extended: {reason}.")
    for name in {name for name, each in stored["schedules"].items() if each} - plan.schedules.keys():
        raise InputError(f"a run cannot lose schedules.{name}. Replace it, as with schedule@schedules.{name}=constant.")
    keys = (*LIMIT_KEYS, "schedules", *(scheduled_key(name, flatten(plan.as_config())) for name in plan.schedules))
    is_asked = any(
        f"schedules.{name}.total_steps" in typed or f"schedule@schedules.{name}" in typed for name in _open_ended(plan)
    )
    if _LENGTH in typed or f"schedule@schedules.{LEARNING_RATE}" in typed or not _would_stay_at_zero(plan):
        return Extension(stored, plan, keys, is_asked)
    end = f" at step {steps}" if (steps := plan.schedules[LEARNING_RATE].arguments["total_steps"]) else ""
    log.warning("schedules.lr ends%s on 0, where nothing is learnt, so it is stretched to the run's new length.", end)
    return Extension(stored, check(with_value(plan.as_config(), _LENGTH, None), catalog), keys, is_stretched=True)


def _open_ended(plan: Plan) -> list[str]:
    """The schedules whose length only the Trainer can count."""
    return [name for name, each in plan.schedules.items() if each.arguments.get("total_steps", 0) is None]


def _is_longer(plan: Plan, stored: Config) -> bool:
    now, then = plan.as_config()["trainer"], stored["trainer"]
    if plan.is_task and min(now["max_steps"], then["max_steps"]) >= 0:  # into which its epochs have been turned
        return now["max_steps"] > then["max_steps"]
    return any(_limit(now[key]) > _limit(then.get(key)) for key in ("max_steps", "max_epochs"))


def _limit(value: float | None) -> float:
    return math.inf if value is None or value < 0 else value


def _would_stay_at_zero(plan: Plan) -> bool:
    if (rate := plan.schedules.get(LEARNING_RATE)) is None or "total_steps" not in rate.arguments:
        return False
    end = rate.arguments["total_steps"]
    return (end is None or end < _limit(plan.trainer.max_steps)) and rate.build(total_steps=1)(2**62) == 0


class ZeroRateWarning(Callback):
    """Warns when a module's own scheduler, which Lehr cannot stretch, stays at 0. A cycle may touch 0 once."""

    def __init__(self) -> None:
        self.since: int | None = None
        self.has_warned = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        rates = [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups]
        if any(rates) or not rates:
            self.since = None
        elif self.since is None:
            self.since = trainer.global_step
        elif self.since < trainer.global_step and not self.has_warned:
            self.has_warned = True
            log.warning("Every learning rate has been 0 since step %d, so nothing is being learnt.", self.since)
