"""Checking the sections of a config that name classes: the model, data, optimizer, callbacks and loggers."""

from pathlib import Path
from typing import Any

import torch

from lehr.callbacks import Callback
from lehr.callbacks.early_stopping import EarlyStopping
from lehr.config import Catalog, Config
from lehr.config.signatures import Parameter, parameters_of
from lehr.core import DataModule, OptimizerRecipe, Schedule, Task
from lehr.core.internals import lightning_of
from lehr.errors import InputError
from lehr.loggers.base import RunLogger
from lehr.training.components import (
    Component,
    check_nested,
    class_of,
    component,
    is_a,
    lenient,
    resolve,
)

_CHECKED_STRICTLY = (Task, DataModule, OptimizerRecipe, Schedule, RunLogger, Callback, EarlyStopping)


def checked_part(section: Any, key: str, catalog: Catalog, *bases: type | str) -> Component[Any]:
    """Subclasses of Lehr's own base classes are held to their annotations; others are checked leniently."""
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


def check_pairing(name: str, of_model: Config, of_data: Config | None, catalog: Catalog) -> None:
    """Refuse data that the model cannot learn from."""
    model = class_of(of_model, "model", catalog, Task, "LightningModule")
    data = class_of(of_data, "data", catalog, DataModule, "LightningDataModule") if of_data else None
    if issubclass(model, Task) and (wanted := model.info_type) and not catalog.holds_model:
        if not issubclass(found := getattr(data, "info_type", object), wanted):
            kind = f"{found.__name__} data" if found is not object else "not a Lehr DataModule"
            raise InputError(
                f"model={name} learns from {wanted.__name__} data, but this is {kind}."
                f"\nChoose data= from: {', '.join(_data_options(wanted, catalog))}."
            )
    elif data is None and model.train_dataloader is lightning_of(model).LightningModule.train_dataloader:
        raise InputError(f"model={name} has no train_dataloader of its own. Add data=… to the command.")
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


def checked_optimizer(section: Config, catalog: Catalog) -> Component[Any]:
    cls = class_of(section, "optimizer", catalog, OptimizerRecipe, torch.optim.Optimizer)
    if issubclass(cls, OptimizerRecipe):
        return checked_part(section, "optimizer", catalog, OptimizerRecipe)
    values = {name: value for name, value in section.items() if name not in ("_target_", "_partial_")}
    check_nested(values, "optimizer", catalog)
    return Component(section["_target_"], cls, lenient(cls, values, "optimizer", is_whole=False))


def checked_loggers(section: Config, catalog: Catalog) -> dict[str, Component[Any]]:
    """One class at the top, or classes by name, or both."""
    named = {name: value for name, value in section.items() if isinstance(value, dict) and "_target_" in value}
    rest = {name: value for name, value in section.items() if name not in named}
    sections = named | ({"": rest} if any(value is not None for value in rest.values()) else {})
    loggers = {
        name: checked_part(value, f"logger.{name}".rstrip("."), catalog, RunLogger, "loggers.Logger")
        for name, value in sections.items()
    }
    if sum(issubclass(logger.cls, RunLogger) for logger in loggers.values()) > 1:
        raise InputError("logger: a run takes one of Lehr's own loggers, beside any number of Lightning's.")
    return loggers
