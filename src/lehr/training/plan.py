"""A config, checked against the constructors that will receive it, before any work starts."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import pytorch_lightning as pl
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lehr.callbacks.scheduling import LEARNING_RATE, callback_numbers
from lehr.config import Catalog, Config
from lehr.config.composition import scheduled_key
from lehr.config.signatures import Parameter, bind, parameters_of, plain
from lehr.core import DataModule, OptimizerRecipe, Schedule, Task
from lehr.errors import InputError, advice
from lehr.loggers.base import RunLogger

T = TypeVar("T")

_STAGE_TRAINER_KEYS = ("max_steps", "val_check_interval", "gradient_clip_val")


@dataclass(frozen=True)
class TrainerSettings:
    """The config's `trainer`; conf/trainer/default.yaml explains each key."""

    max_steps: NonNegativeInt = 1000
    max_epochs: PositiveFloat | None = None
    val_check_interval: PositiveInt = 250
    log_every_n_steps: PositiveInt = 50
    checkpoint_minutes: PositiveFloat = 10
    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    devices: PositiveInt = 1
    num_nodes: PositiveInt = 1
    threads: PositiveInt | None = None
    precision: Literal["32-true", "bf16-mixed"] = "32-true"
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: PositiveFloat | None = None
    detect_anomaly: bool = False
    profile: bool = False

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes


@dataclass(frozen=True)
class Monitor:
    metric: str
    mode: Literal["min", "max"]


@dataclass(frozen=True)
class _TopLevel:
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    seed: NonNegativeInt
    run_dir: str | None
    model: dict
    data: dict
    optimizer: dict
    schedules: dict
    monitor: dict
    trainer: dict
    logger: dict
    callbacks: dict | None = None
    first_stage: dict | None = None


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
class Component(Generic[T]):
    """A class from a config, with the checked arguments of its constructor."""

    target: str
    cls: type[T]
    arguments: dict[str, Any]

    def build(self, *leading: Any, **replaced: Any) -> T:
        return self.cls(*leading, **(self.arguments | replaced))

    def as_config(self) -> Config:
        return {"_target_": self.target} | plain(self.arguments)


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    run_dir: Path | None
    model: Component[Task]
    data: Component[DataModule]
    optimizer: Component[OptimizerRecipe]
    schedules: dict[str, Component[Schedule]]
    monitor: Monitor
    trainer: TrainerSettings
    callbacks: dict[str, Component[pl.Callback]]
    logger: Component[RunLogger]
    first_stage: "Plan | None"

    def as_config(self) -> Config:
        """What a run stores: every key with its checked value, so that later defaults cannot change the run."""
        config = {
            "name": self.name,
            "seed": self.seed,
            "run_dir": str(self.run_dir) if self.run_dir else None,
            "model": self.model.as_config(),
            "data": self.data.as_config(),
            "optimizer": self.optimizer.as_config(),
            "schedules": {name: schedule.as_config() for name, schedule in self.schedules.items()},
            "monitor": plain(vars(self.monitor)),
            "trainer": plain(vars(self.trainer)),
            "callbacks": {name: callback.as_config() for name, callback in self.callbacks.items()},
            "logger": self.logger.as_config(),
        }
        if self.first_stage:
            stage = self.first_stage.as_config()
            stage["trainer"] = {key: stage["trainer"][key] for key in _STAGE_TRAINER_KEYS}
            config["first_stage"] = {field.name: stage[field.name] for field in fields(_FirstStage)}
        return config

    def build_schedules(self) -> dict[str, Schedule]:
        return {name: schedule.build() for name, schedule in self.schedules.items()}


def check(config: Config, catalog: Catalog) -> Plan:
    """A schedule whose `total_steps` is null gets `trainer.max_steps`."""
    top = _settings(_TopLevel, config, "")
    trainer = _settings(TrainerSettings, top.trainer, "trainer")
    _check_family(top, catalog)
    model = _component(Task, top.model, "model", catalog)
    optimizer = _component(OptimizerRecipe, top.optimizer, "optimizer", catalog)
    optimizer.build()
    callbacks = {
        name: _component(pl.Callback, section, f"callbacks.{name}", catalog)
        for name, section in (top.callbacks or {}).items()
        if section is not None
    }
    governed = _schedulable(model.cls, {name: callback.cls for name, callback in callbacks.items()})
    return Plan(
        name=top.name,
        seed=top.seed,
        run_dir=Path(top.run_dir) if top.run_dir else None,
        model=model,
        data=_component(DataModule, top.data, "data", catalog),
        optimizer=optimizer,
        schedules={
            name: _schedule(name, section, governed, trainer.max_steps, catalog)
            for name, section in top.schedules.items()
            if section is not None
        },
        monitor=_monitor(top.monitor, model.cls),
        trainer=trainer,
        callbacks=callbacks,
        logger=_component(RunLogger, top.logger, "logger", catalog),
        first_stage=_first_stage(config, model.cls, catalog),
    )


def _first_stage(config: Config, task: type[Task], catalog: Catalog) -> Plan | None:
    if task.first_stage_type is None:
        if config.get("first_stage"):
            raise InputError(f"first_stage: model={config['name']} has no first stage.")
        return None
    stage = _settings(_FirstStage, config.get("first_stage") or {}, "first_stage")
    own = bind(
        {key: parameters_of(TrainerSettings)[key] for key in _STAGE_TRAINER_KEYS}, stage.trainer, "first_stage.trainer"
    )
    trainer, logger = config["trainer"] | {"max_epochs": None} | own, {"_target_": f"{RunLogger.__module__}.RunLogger"}
    try:
        _class_of(task.first_stage_type, stage.model, "model", catalog)
        return check(config | vars(stage) | {"trainer": trainer, "logger": logger, "first_stage": None}, catalog)
    except InputError as error:
        raise InputError(f"in first_stage, {error}") from None


def _settings(cls: type[T], section: Mapping[str, Any], key: str) -> T:
    return cls(**bind(parameters_of(cls), section, key))


def _class_of(base: type[T], section: Any, key: str, catalog: Catalog) -> type[T]:
    if not isinstance(section, dict) or not isinstance(target := section.get("_target_"), str):
        raise InputError(f"{key}: no such key, or it lacks a _target_ that names its class.")
    if target not in catalog.targets:
        raise InputError(
            f"{key}._target_ is {target}, which no config file names.\n"
            "If it is code of your own, pass its config folder with --config-dir."
        )
    module, _, name = target.rpartition(".")
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}._target_: cannot import {target}: {error}.") from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"{key}._target_ is {target}, which is not a subclass of {base.__name__}.")
    return cls


def _component(base: type[T], section: Any, key: str, catalog: Catalog) -> Component[T]:
    cls = _class_of(base, section, key, catalog)
    parameters = parameters_of(cls)
    if issubclass(cls, Task):
        del parameters[next(iter(parameters))]  # the datamodule's info, which Lehr passes itself
        if cls.first_stage_type is not None:
            parameters["first_stage"] = Parameter(Path | None, None)  # a run, from which Lehr makes the task
    values = {name: value for name, value in section.items() if name != "_target_"}
    if key == "data" and "path" in values.keys() - parameters.keys() and issubclass(cls, DataModule):
        own = [name for name, other in _data_options(cls.info_type, catalog).items() if "path" in parameters_of(other)]
        raise InputError(f"data.path: this data has no path. For your own files, add data={' or '.join(own)}.")
    return Component(section["_target_"], cls, bind(parameters, values, key))


def _check_family(top: _TopLevel, catalog: Catalog) -> None:
    task = _class_of(Task, top.model, "model", catalog)
    data = _class_of(DataModule, top.data, "data", catalog)
    if not issubclass(data.info_type, task.info_type):
        raise InputError(
            f"model={top.name} learns from {task.info_type.__name__} data, but this is {data.info_type.__name__} data."
            f"\nChoose data= from: {', '.join(_data_options(task.info_type, catalog))}."
        )


def _data_options(info_type: type, catalog: Catalog) -> dict[str, type[DataModule]]:
    """The options of `data` that a family can learn from."""
    targets = catalog.targets_in("data").items()
    classes = {option: _class_of(DataModule, {"_target_": target}, "data", catalog) for option, target in targets}
    return {option: cls for option, cls in classes.items() if issubclass(cls.info_type, info_type)}


def _monitor(section: Mapping[str, Any], task: type[Task]) -> Monitor:
    monitor = _settings(Monitor, section, "monitor")
    names = [f"val/{name}" for name in task.metric_names]
    if not monitor.metric.startswith("val/") or (names and monitor.metric not in names):
        raise InputError(f"monitor.metric={monitor.metric}: no such validation metric.{advice(monitor.metric, names)}")
    return monitor


def _schedulable(task: type[Task], callbacks: dict[str, type]) -> dict[str, tuple[str, Parameter]]:
    """Each name that a schedule may have, with the key and the range of the number that it governs."""
    numbers = {LEARNING_RATE: Parameter(Annotated[float, Field(ge=0)], None)}
    numbers |= {name: parameters_of(task)[name] for name in task.schedulable}
    numbers |= {
        name: parameters_of(callbacks[key])[field] for name, (key, field) in callback_numbers(callbacks).items()
    }
    return {name: (scheduled_key(name, callbacks), parameter) for name, parameter in numbers.items()}


def _schedule(
    name: str, section: Any, names: dict[str, tuple[str, Parameter]], steps: int, catalog: Catalog
) -> Component[Schedule]:
    key = f"schedules.{name}"
    if name not in names:
        raise InputError(f"{key}: this model has no schedulable number named {name}.{advice(name, names)}")
    if not isinstance(section, dict) or "_target_" not in section:
        raise InputError(f"{key}: no schedule is chosen for {name}. Add one, as in schedule@{key}=linear.")
    if section.get("total_steps", steps) is None:
        section = section | {"total_steps": steps}
    component = _component(Schedule, section, key, catalog)
    schedule = component.build()
    values = [schedule(step) for step in (*range(min(steps, 1000)), *range(0, steps, steps // 1000 + 1), steps)]
    governed_key, governed = names[name]
    for extreme in (min(values), max(values)):
        try:
            governed.checked(governed_key, extreme)
        except InputError as error:
            raise InputError(f"{key} reaches {error}") from None
    return component
