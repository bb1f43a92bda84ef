"""A config, checked against the constructors that will receive it, before any work starts."""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import pytorch_lightning as pl
from pydantic import Field, NonNegativeInt

from lehr.callbacks.instrument import Instrument
from lehr.config import Catalog, Config
from lehr.config.placeholders import filled, put_back
from lehr.config.signatures import Parameter, as_dataclass, bind, parameters_of, plain
from lehr.core import DataModule, OptimizerRecipe, Schedule, Task
from lehr.core.folds import Fold
from lehr.core.optimizers import TorchOptimizer
from lehr.errors import InputError
from lehr.loggers.base import RunLogger
from lehr.training import folding
from lehr.training.components import Component, built, class_of
from lehr.training.fine_tuning import FineTuning
from lehr.training.parts import check_pairing, checked_loggers, checked_optimizer, checked_part
from lehr.training.schedules import checked_schedules
from lehr.training.settings import Monitor, TrainerSettings, checked_monitor, checked_trainer
from lehr.values import with_value

_STAGE_TRAINER_KEYS = ("max_steps", "val_check_interval", "gradient_clip_val")
_NOT_CHECKED = ("project", "hydra", "deleted")
_NO_LOGGER = {"_target_": f"{RunLogger.__module__}.{RunLogger.__name__}"}


@dataclass(frozen=True)
class _TopLevel:
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    seed: NonNegativeInt
    run_dir: str | None
    model: dict
    schedules: dict
    monitor: dict
    trainer: dict
    data: dict | None = None
    optimizer: dict | None = None
    logger: dict | None = None
    callbacks: dict | None = None
    first_stage: dict | None = None
    ckpt_path: Path | None = None
    train: bool = True
    test: bool = True
    init_from: None = None  # `FineTuning` takes these. They stand here so that a misspelt one is recognised.
    freeze: None = None


@dataclass(frozen=True)
class _FirstStage:
    """What a first stage has of its own. Its data, seed and hardware are the run's."""

    name: str
    model: dict
    optimizer: dict
    schedules: dict
    monitor: dict
    trainer: dict


@dataclass(frozen=True)
class Plan:
    """A checked config: each part's class, with the arguments that it will get."""

    name: str
    seed: int
    run_dir: Path | None
    model: Component[Any]
    data: Component[Any] | None
    optimizer: Component[Any] | None
    schedules: dict[str, Component[Schedule]]
    monitor: Monitor
    trainer: TrainerSettings
    trainer_arguments: Config
    """Those that are not in `trainer`."""
    callbacks: dict[str, Component[pl.Callback]]
    loggers: dict[str, Component[Any]]
    """By key. A config with one logger has it under the empty one."""
    first_stage: "Plan | None"
    ckpt_path: Path | None = None
    """A checkpoint from outside the run, from which it goes on."""
    train: bool = True
    test: bool = True
    fine_tuning: FineTuning = field(default_factory=FineTuning)
    fold: Fold | None = None
    written: Config = field(default_factory=dict)
    """The config that was checked, with its placeholders."""

    @property
    def is_project(self) -> bool:
        return bool((self.written.get("hydra") or {}).get("is_project"))

    @property
    def is_task(self) -> bool:
        return issubclass(self.model.cls, Task)

    @property
    def instruments(self) -> list[Component[Any]]:
        return [part for part in self.callbacks.values() if issubclass(part.cls, Instrument)]

    def as_config(self) -> Config:
        """What a run stores: every key with its checked value, so that later defaults cannot change the run."""
        loggers = {name: logger.as_config() for name, logger in self.loggers.items()}
        config = {
            "name": self.name,
            "seed": self.seed,
            "run_dir": str(self.run_dir) if self.run_dir else None,
            "model": self.model.as_config(),
            "data": self.data and self.data.as_config() | folding.as_keys(self.fold),
            "optimizer": self.optimizer and self.optimizer.as_config(),
            "schedules": {name: schedule.as_config() for name, schedule in self.schedules.items()},
            "monitor": plain(vars(self.monitor)),
            "trainer": plain(vars(self.trainer) | self.trainer_arguments),
            "callbacks": {name: callback.as_config() for name, callback in self.callbacks.items()},
            "logger": loggers.pop("", {}) | loggers,
        }
        if self.first_stage:
            stage = self.first_stage.as_config()
            stage["trainer"] = {key: stage["trainer"][key] for key in _STAGE_TRAINER_KEYS}
            config["first_stage"] = {each.name: stage[each.name] for each in fields(_FirstStage)}
        config |= {"ckpt_path": str(self.ckpt_path)} if self.ckpt_path else {}
        config |= {stage: False for stage, is_wanted in (("train", self.train), ("test", self.test)) if not is_wanted}
        config = self.fine_tuning.added_to(config)
        put_back(config, self.written)
        if "project" in self.written:
            config["project"] = self.written["project"]
        if "hydra" in self.written:
            config["hydra"] = {key: value for key, value in self.written["hydra"].items() if key != "files"}
        return config

    def build_schedules(self) -> dict[str, Schedule]:
        return {name: schedule.build() for name, schedule in self.schedules.items()}

    def build_optimizer(self) -> OptimizerRecipe | None:
        if (chosen := self.optimizer) is None or issubclass(chosen.cls, OptimizerRecipe):
            return chosen.build() if chosen else None
        arguments = {name: built(value) for name, value in chosen.arguments.items()}
        rate = arguments.get("lr", parameters_of(chosen.cls).get("lr", Parameter(Any, 0.0)).default)
        return TorchOptimizer(rate, partial(cast(type, chosen.cls), **arguments))

    def build_run_logger(self) -> RunLogger:
        return next((each.build() for each in self.loggers.values() if issubclass(each.cls, RunLogger)), RunLogger())


def check(config: Config, catalog: Catalog) -> Plan:
    """The config as a `Plan`, or an `InputError` for its first fault.

    A schedule whose `total_steps` is null gets `trainer.max_steps`, if that is the run's length.
    """
    written, config = config, {key: value for key, value in config.items() if key not in _NOT_CHECKED}
    config = filled(config, catalog, config.get("run_dir"))
    for key in written.get("deleted", ()):  # for Lehr's classes, `~key` means null wherever they take that
        with suppress(InputError):
            _check(nulled := with_value(config, key, None), catalog)
            config = nulled
    return replace(_check(config, catalog), written=written)


def check_stored(config: Config, catalog: Catalog) -> Plan:
    """As `check`, but the monitor is taken as it is, since its metric may be of a callback that has gone."""
    plan = check(config | {"monitor": {"metric": None, "mode": "min"}}, catalog)
    return replace(plan, monitor=as_dataclass(Monitor, config["monitor"], "monitor"))


def _check(config: Config, catalog: Catalog) -> Plan:
    fine_tuning, config = FineTuning.taken_from(config)
    top = as_dataclass(_TopLevel, config | {"seed": 0} if config.get("seed") is None else config)
    data, fold = folding.taken_from(top.data, top.model, catalog)
    check_pairing(top.name, top.model, top.data, catalog)
    if not top.train and top.trainer.get("max_steps") != 0:
        raise InputError("train=false is a project's key. Here, trainer.max_steps=0 evaluates without training.")
    model = checked_part(top.model, "model", catalog, Task, "LightningModule")
    trainer, trainer_arguments = checked_trainer(top.trainer, issubclass(model.cls, Task), catalog)
    callbacks = {
        name: checked_part(section, f"callbacks.{name}", catalog, "Callback")
        for name, section in (top.callbacks or {}).items()
        if section is not None
    }
    classes = {name: callback.cls for name, callback in callbacks.items()}
    counts_epochs = trainer.max_epochs is not None and trainer.max_epochs > 0 and not issubclass(model.cls, Task)
    steps = -1 if counts_epochs else trainer.max_steps
    plan = Plan(
        name=top.name,
        seed=top.seed,
        run_dir=Path(top.run_dir) if top.run_dir else None,
        model=model,
        data=checked_part(data, "data", catalog, DataModule, "LightningDataModule") if data else None,
        fold=fold,
        optimizer=checked_optimizer(top.optimizer, catalog) if top.optimizer else None,
        schedules=checked_schedules(top.schedules, config, model.cls, classes, steps, catalog),
        monitor=checked_monitor(top.monitor, model.cls, classes.values()),
        trainer=trainer,
        trainer_arguments=trainer_arguments,
        callbacks=callbacks,
        loggers=checked_loggers((top.trainer.get("logger") is not False and top.logger) or _NO_LOGGER, catalog),
        first_stage=_first_stage(config, model.cls, catalog),
        ckpt_path=top.ckpt_path,
        train=top.train,
        test=top.test,
        fine_tuning=fine_tuning,
    )
    plan.build_optimizer()  # its constructor may refuse a combination of values
    return plan


def _first_stage(config: Config, model: type, catalog: Catalog) -> Plan | None:
    if (wanted := getattr(model, "first_stage_type", None)) is None:
        if config.get("first_stage"):
            raise InputError(f"first_stage: model={config['name']} has no first stage.")
        return None
    stage = as_dataclass(_FirstStage, config.get("first_stage") or {}, "first_stage")
    own = bind(
        {key: parameters_of(TrainerSettings)[key] for key in _STAGE_TRAINER_KEYS}, stage.trainer, "first_stage.trainer"
    )
    shared = {key: value for key, value in config["trainer"].items() if key != "max_time"}
    if wanted.needs_whole_weights and "fsdp" in str(shared.get("strategy")).lower():
        del shared["strategy"]
    replaced = {"trainer": shared | {"max_epochs": None} | own, "logger": _NO_LOGGER, "first_stage": None}
    replaced |= {"ckpt_path": None, "train": True, "test": True}
    try:
        class_of(stage.model, "model", files := catalog.without("model"), wanted)
        return check(config | vars(stage) | replaced, files)
    except InputError as error:
        raise InputError(f"in first_stage, {error}") from None
