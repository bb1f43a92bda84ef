"""A config, checked against the constructors that will receive it, before any work starts."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import pytorch_lightning as pl
import torch
from pydantic import Field, NonNegativeInt

from lehr.callbacks import Callback
from lehr.callbacks.early_stopping import EarlyStopping
from lehr.callbacks.instrument import Instrument
from lehr.callbacks.scheduling import LEARNING_RATE, callback_numbers
from lehr.config import Catalog, Config
from lehr.config.placeholders import filled, put_back
from lehr.config.resolving import scheduled_key
from lehr.config.signatures import Parameter, bind, parameters_of, plain
from lehr.core import DataModule, OptimizerRecipe, Schedule, Task
from lehr.core.folds import Fold
from lehr.core.internals import lightning_of
from lehr.core.optimizers import TorchOptimizer
from lehr.errors import InputError, advice, nearest
from lehr.loggers.base import RunLogger
from lehr.training import folding
from lehr.training.components import (
    Component,
    built,
    check_nested,
    class_of,
    component,
    is_a,
    lenient,
    names_code,
    resolve,
)
from lehr.training.fine_tuning import FineTuning
from lehr.training.settings import Monitor, TrainerSettings
from lehr.values import flatten, with_value

T = TypeVar("T")

_STAGE_TRAINER_KEYS = ("max_steps", "val_check_interval", "gradient_clip_val")
_CHECKED_STRICTLY = (Task, DataModule, OptimizerRecipe, Schedule, RunLogger, Callback, EarlyStopping)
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
    """A schedule whose `total_steps` is null gets `trainer.max_steps`, if that is the run's length."""
    written, config = config, {key: value for key, value in config.items() if key not in _NOT_CHECKED}
    config = filled(config, catalog, config.get("run_dir"))
    for key in written.get("deleted", ()):  # for Lehr's classes, `~key` means null wherever they take that
        with suppress(InputError):
            _check(nulled := with_value(config, key, None), catalog)
            config = nulled
    return replace(_check(config, catalog), written=written)


def _check(config: Config, catalog: Catalog) -> Plan:
    fine_tuning, config = FineTuning.taken_from(config)
    top = _settings(_TopLevel, config | {"seed": 0} if config.get("seed") is None else config, "")
    data, fold = folding.taken_from(top.data, top.model, catalog)
    _check_pairing(top, catalog)
    if not top.train and top.trainer.get("max_steps") != 0:
        raise InputError("train=false is a project's key. Here, trainer.max_steps=0 evaluates without training.")
    model = _part(top.model, "model", catalog, Task, "LightningModule")
    trainer, trainer_arguments = _trainer(top.trainer, issubclass(model.cls, Task), catalog)
    callbacks = {
        name: _part(section, f"callbacks.{name}", catalog, "Callback")
        for name, section in (top.callbacks or {}).items()
        if section is not None
    }
    governed = _schedulable(model.cls, {name: callback.cls for name, callback in callbacks.items()}, flatten(config))
    counts_epochs = trainer.max_epochs is not None and trainer.max_epochs > 0 and not issubclass(model.cls, Task)
    plan = Plan(
        name=top.name,
        seed=top.seed,
        run_dir=Path(top.run_dir) if top.run_dir else None,
        model=model,
        data=_part(data, "data", catalog, DataModule, "LightningDataModule") if data else None,
        fold=fold,
        optimizer=_optimizer(top.optimizer, catalog) if top.optimizer else None,
        schedules={
            name: _schedule(name, section, governed, -1 if counts_epochs else trainer.max_steps, catalog)
            for name, section in top.schedules.items()
            if section is not None
        },
        monitor=_monitor(top.monitor, model.cls),
        trainer=trainer,
        trainer_arguments=trainer_arguments,
        callbacks=callbacks,
        loggers=_loggers((top.trainer.get("logger") is not False and top.logger) or _NO_LOGGER, catalog),
        first_stage=_first_stage(config, model.cls, catalog),
        ckpt_path=top.ckpt_path,
        train=top.train,
        test=top.test,
        fine_tuning=fine_tuning,
    )
    plan.build_optimizer()
    return plan


def _settings(cls: type[T], section: Mapping[str, Any], key: str) -> T:
    return cls(**bind(parameters_of(cls), section, key))


def _part(section: Any, key: str, catalog: Catalog, *bases: type | str) -> Component[Any]:
    cls = class_of(section, key, catalog, *bases)
    if not issubclass(cls, _CHECKED_STRICTLY):
        return component(section, key, catalog, cls)
    parameters = parameters_of(cls)
    if issubclass(cls, Task) and cls.info_type is not None:
        del parameters[next(iter(parameters))]  # the datamodule's info, which Lehr passes itself
    if issubclass(cls, Task) and cls.first_stage_type is not None:
        parameters["first_stage"] = Parameter(Path | None, None)  # a run, from which Lehr makes the task
    if issubclass(cls, DataModule) and "path" in section.keys() - parameters.keys():
        own = [name for name, other in _data_options(cls.info_type, catalog).items() if "path" in parameters_of(other)]
        raise InputError(f"data.path: this data has no path. For your own files, add data={' or '.join(own)}.")
    return component(section, key, catalog, cls, parameters)


def _check_pairing(top: _TopLevel, catalog: Catalog) -> None:
    model = class_of(top.model, "model", catalog, Task, "LightningModule")
    data = class_of(top.data, "data", catalog, DataModule, "LightningDataModule") if top.data else None
    if issubclass(model, Task) and (wanted := model.info_type) and not catalog.holds_model:
        if not issubclass(found := getattr(data, "info_type", object), wanted):
            kind = f"{found.__name__} data" if found is not object else "not a Lehr DataModule"
            raise InputError(
                f"model={top.name} learns from {wanted.__name__} data, but this is {kind}."
                f"\nChoose data= from: {', '.join(_data_options(wanted, catalog))}."
            )
    elif data is None and model.train_dataloader is lightning_of(model).LightningModule.train_dataloader:
        raise InputError(f"model={top.name} has no train_dataloader of its own. Add data=… to the command.")
    if data is not None and lightning_of(data) is not lightning_of(model):
        names = [lightning_of(cls).__name__ for cls in (model, data)]
        raise InputError(f"the model is built on {names[0]} and the data on {names[1]}. Lightning cannot mix them.")


def _data_options(info_type: type, catalog: Catalog) -> dict[str, type[DataModule]]:
    """The options of `data` that a family can learn from."""
    classes = {
        name: resolve({"_target_": target}, f"data={name}", catalog)
        for name, target in catalog.targets_in("data").items()
    }
    return {
        name: cls for name, cls in classes.items() if is_a(cls, DataModule) and issubclass(cls.info_type, info_type)
    }


def _trainer(section: Config, is_task: bool, catalog: Catalog) -> tuple[TrainerSettings, Config]:
    cls = class_of(section, "trainer", catalog, "Trainer") if "_target_" in section else pl.Trainer
    own, lightnings = parameters_of(TrainerSettings), parameters_of(cls)
    for name in section.keys() - own.keys() - lightnings.keys() - {"_target_"}:
        raise InputError(f"trainer.{name}: no such key.{advice(str(name), own | lightnings, 'trainer.')}")
    settings = _settings(TrainerSettings, {name: value for name, value in section.items() if name in own}, "trainer")
    others = {name: value for name, value in section.items() if name not in own}
    for name, value in others.items():
        if f"trainer.{name}" not in catalog.objects:
            check_nested(value, f"trainer.{name}", catalog)
        if not names_code(value) and name not in ("_target_", "strategy", "profiler", "plugins", "logger", "callbacks"):
            Parameter(lightnings[name].annotation | bool, None).checked(f"trainer.{name}", value)
    if settings.max_epochs and settings.max_epochs % 1 and not is_task:
        raise InputError(f"trainer.max_epochs={settings.max_epochs}: it must be a whole number. Or give max_steps.")
    return settings, others


def _optimizer(section: Config, catalog: Catalog) -> Component[Any]:
    if issubclass(
        cls := class_of(section, "optimizer", catalog, OptimizerRecipe, torch.optim.Optimizer), OptimizerRecipe
    ):
        return _part(section, "optimizer", catalog, OptimizerRecipe)
    values = {name: value for name, value in section.items() if name not in ("_target_", "_partial_")}
    check_nested(values, "optimizer", catalog)
    return Component(section["_target_"], cls, lenient(cls, values, "optimizer", is_whole=False))


def _loggers(section: Config, catalog: Catalog) -> dict[str, Component[Any]]:
    """One class at the top, or classes by name, or both."""
    named = {name: value for name, value in section.items() if isinstance(value, dict) and "_target_" in value}
    rest = {name: value for name, value in section.items() if name not in named}
    sections = named | ({"": rest} if any(value is not None for value in rest.values()) else {})
    loggers = {
        name: _part(value, f"logger.{name}".rstrip("."), catalog, RunLogger, "loggers.Logger")
        for name, value in sections.items()
    }
    if sum(issubclass(logger.cls, RunLogger) for logger in loggers.values()) > 1:
        raise InputError("logger: a run takes one of Lehr's own loggers, beside any number of Lightning's.")
    return loggers


def _first_stage(config: Config, model: type, catalog: Catalog) -> Plan | None:
    if (wanted := getattr(model, "first_stage_type", None)) is None:
        if config.get("first_stage"):
            raise InputError(f"first_stage: model={config['name']} has no first stage.")
        return None
    stage = _settings(_FirstStage, config.get("first_stage") or {}, "first_stage")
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


def _monitor(section: Mapping[str, Any], model: type) -> Monitor:
    """A task's own figures are known now. A name that is given to `self.log` is checked once it should be there."""
    monitor = _settings(Monitor, section, "monitor")
    known, metric = getattr(model, "metric_names", ()) if issubclass(model, Task) else (), monitor.metric or ""
    kind, _, name = metric.partition("/")
    is_instruments = name.startswith(("ensemble/", "member/"))
    is_misspelt = (
        known
        and name not in known
        and not is_instruments
        and (model.__module__.startswith("lehr.") or nearest(name, known))
    )
    if kind == "test" or (is_misspelt and (kind == "val" or metric in known)):
        raise InputError(
            f"monitor.metric={metric}: no such validation metric.{advice(metric, (f'val/{n}' for n in known))}"
        )
    if known and (mode := model.metric_modes.get(name, monitor.mode)) != monitor.mode:  # type: ignore[attr-defined]
        raise InputError(f"monitor.metric={metric} needs monitor.mode={mode}, or the worst checkpoint would be kept.")
    return monitor


def _schedulable(model: type, callbacks: dict[str, type], config: Config) -> dict[str, tuple[str, Parameter]]:
    """Each name that a schedule may have, with the key and the range of the number that it governs."""
    numbers = {LEARNING_RATE: Parameter(Annotated[float, Field(ge=0)], None)}
    if issubclass(model, Task):
        numbers |= {name: parameters_of(model)[name] for name in model.schedulable}
    else:
        given = {key.removeprefix("model."): value for key, value in config.items() if key.startswith("model.")}
        values = {name: parameter.default for name, parameter in parameters_of(model).items()} | given
        numbers |= {
            name: Parameter(float, None)
            for name, v in values.items()
            if type(v) in (int, float) and "." not in name and name != LEARNING_RATE
        }
    for name, (key, argument) in callback_numbers(callbacks).items():
        numbers[name] = parameters_of(callbacks[key])[argument]
    return {name: (scheduled_key(name, config), parameter) for name, parameter in numbers.items()}


def _schedule(
    name: str, section: Any, names: dict[str, tuple[str, Parameter]], steps: int, catalog: Catalog
) -> Component[Schedule]:
    """With `steps` at -1, the length is not known yet, and the schedule is tried on one of 1,000."""
    key = f"schedules.{name}"
    if name not in names:
        raise InputError(f"{key}: this model has no schedulable number named {name}.{advice(name, names)}")
    if not isinstance(section, dict) or "_target_" not in section:
        raise InputError(f"{key}: no schedule is chosen for {name}. Add one, as in schedule@{key}=linear.")
    is_open, steps, length = section.get("total_steps", 0) is None, 1000 if steps < 0 else steps, steps
    checked = _part(section | {"total_steps": steps} if is_open else section, key, catalog, Schedule)
    schedule = checked.build()
    values = [schedule(step) for step in (*range(min(steps, 1000)), *range(0, steps, steps // 1000 + 1), steps)]
    governed_key, governed = names[name]
    for extreme in (min(values), max(values)):
        try:
            governed.checked(governed_key, extreme)
        except InputError as error:
            raise InputError(f"{key} reaches {error}") from None
    return replace(checked, arguments=checked.arguments | {"total_steps": None}) if is_open and length < 0 else checked
