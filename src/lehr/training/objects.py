"""A config for objects that were made in Python, so that they take the same path as those that a config names."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_fabric.utilities.data import sized_len
from omegaconf import OmegaConf

from lehr.config import Catalog, Config, compose
from lehr.config.composition import with_values
from lehr.config.loader import Loader
from lehr.config.overrides import Override, typed
from lehr.config.signatures import parameters_of
from lehr.core import DataModule, Task
from lehr.core.internals import lightning_of
from lehr.core.rebuilding import name_of
from lehr.errors import InputError
from lehr.training import folding
from lehr.training.components import is_a, resolve
from lehr.values import OBJECT, described, is_under

COMMAND = ["lehr.fit"]


def config_for(
    model: Any, data: Any, parts: Mapping[str, Any], trainer: Mapping[str, Any], values: Sequence[str], catalog: Catalog
) -> Config:
    """`parts` holds further objects by their keys, such as "callbacks.timer". All are noted in the catalog."""
    if not is_a(type(model), "LightningModule"):
        raise InputError(f"the model is a {type(model).__name__}, not a LightningModule.")
    catalog.objects = {
        key: value for key, value in {"model": model, "data": data, **parts}.items() if value is not None
    }
    choices = [value for value in values if Override.parse(value).group in catalog.groups]
    refuse_changes_to_objects(values, catalog)
    # These groups come with a model's file, so without one Hydra must be told to add them.
    added = ["+" * choice.startswith(("schedule", "optimizer", "data")) + choice for choice in choices]
    config = Loader(catalog, not isinstance(model, Task)).load(["~model", *added]).config
    config.name = type(model).__name__.lstrip("_")
    if isinstance(model, Task):
        config.merge_with(
            {key: value for key, value in _of_task(model, catalog).items() if key != "optimizer" or key not in config}
        )
    for key, value in list(catalog.objects.items()):
        OmegaConf.update(config, key, section_of(value), merge=False, force_add=True)
    plain = {f"trainer.{key}": value for key, value in trainer.items() if described(value) == value}
    for key in trainer.keys() - {key.removeprefix("trainer.") for key in plain}:
        catalog.objects[f"trainer.{key}"], config.trainer[key] = trainer[key], described(trainer[key])
    given = [Override(key, typed(value)) for key, value in plain.items()]
    return with_values(config, [*(Override.parse(v) for v in values if v not in choices), *given], catalog)


def refuse_changes_to_objects(arguments: Sequence[str], catalog: Catalog) -> None:
    made = [key for key, value in catalog.objects.items() if not isinstance(value, type)]
    for key in (Override.parse(argument).key for argument in arguments):
        folds_loaders = key in ("data.folds", "data.fold") and folding.folds_loaders(catalog.objects.get("data"))
        if is_under(key, made) and not folds_loaders:
            raise InputError(f"{key} would do nothing: that object is made already. Set it on the object.")


def for_use(config: Config, catalog: Catalog) -> Config:
    """The stored config of such a run, less the objects that only its training needed and that are gone."""
    callbacks = {
        name: each
        for name, each in (config.get("callbacks") or {}).items()
        if each and catalog.allows(each.get("_target_", ""), "callbacks.")
    }
    trainer = {name: value for name, value in config["trainer"].items() if OBJECT not in str(value)}
    if (data := config.get("data")) and "data" not in catalog.objects and not catalog.allows(data["_target_"], "data"):
        model = resolve(config["model"], "model", catalog)
        catalog.objects["data"] = type("Loaders", (lightning_of(model).LightningDataModule,), dict(_GONE))()
    return config | {"callbacks": callbacks, "trainer": trainer, "logger": None}


def _data_is_gone(*_: Any, **__: Any) -> None:
    raise InputError("this run's data was an object in Python. Give it to a Trainer, with run.model().")


_GONE = dict.fromkeys(("setup", "train_dataloader", "val_dataloader", "test_dataloader"), _data_is_gone)


def section_of(instance: Any) -> Config:
    """An object's section of a config: its class, with as many of its constructor's arguments as it remembers."""
    cls, parameters = type(instance), parameters_of(type(instance))
    if isinstance(instance, Task | DataModule):
        info = next(iter(parameters)) if isinstance(instance, Task) and instance.info_type else None
        known = {name: v for name, v in instance.constructor_arguments.items() if name not in (info, "first_stage")}
    elif is_a(cls, "Callback", "loggers.Logger"):  # their other attributes change as they work
        known = {name: vars(instance)[name] for name in ("monitor", "mode") if name in vars(instance)}
    else:
        own, saved = inspect.signature(cls).parameters, dict(getattr(instance, "hparams_initial", {}))
        remembered = dict(getattr(instance, "named_children", list)()) | vars(instance) | saved
        needed = (name for name in own.keys() & parameters.keys() if own[name].default is inspect.Parameter.empty)
        known = dict.fromkeys(sorted(needed), f"{OBJECT}unknown>")
        known |= {name: remembered[name] for name in parameters if name in remembered}
        known |= saved if any(each.kind == each.VAR_KEYWORD for each in own.values()) else {}
    return {"_target_": name_of(cls)} | described(known)


def _of_task(task: Task, catalog: Catalog) -> Config:
    """The keys that a model's file would set. A built-in model keeps its name and its monitored metric."""
    config = {
        "seed": task.seed,
        "monitor": {"metric": None, "mode": None},
        "optimizer": section_of(task.optimizer_recipe),
    }
    for option in catalog.options("model") if type(task).__module__.startswith("lehr.") else ():
        usual = compose([f"model={option}"], catalog.without("model"))
        if pkgutil.resolve_name(usual["model"]["_target_"]) is type(task):
            config |= {key: usual[key] for key in ("name", "monitor")}
    if task.first_stage_type:
        stage = task.get_submodule("first_stage")
        rest = {"schedules": {}, "trainer": {}, "model": section_of(stage), "name": "first_stage"}
        config["first_stage"] = rest | {key: value for key, value in _of_task(stage, catalog).items() if key != "seed"}  # type: ignore[arg-type]
    return config


def as_datamodule(model: Any, train: Any, val: Any, test: Any) -> Any:
    """Loaders, as the datamodule that gives them."""
    if is_a(type(train), "LightningDataModule") and (val is not None or test is not None):
        raise InputError("a datamodule has its own loaders, so val_dataloaders and test_dataloaders would do nothing.")
    if is_a(type(train), "LightningDataModule") or train is val is test is None:
        return train
    given = {"train_dataloader": train, "val_dataloader": val, "test_dataloader": test}

    class Loaders(lightning_of(model).LightningDataModule):  # type: ignore[misc]
        def __init__(self, batch_size: int | None, examples: int | None) -> None:
            """The run's config holds these two, so that other loaders are not taken for the same run's."""
            super().__init__()
            self.batch_size, self.examples = batch_size, examples

    for name, loader in given.items():
        if loader is not None:
            setattr(Loaders, name, lambda self, loader=loader: loader)
    return Loaders(getattr(train, "batch_size", None), sized_len(getattr(train, "dataset", train)))


def imported_classes(config: Config) -> dict[str, Any]:
    """The classes that a run of `lehr.fit` names and this process has already. Nothing is imported for them."""
    found: dict[str, Any] = {}
    for key in ("model", "data"):
        module, _, name = str((config.get(key) or {}).get("_target_")).rpartition(".")
        cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if is_a(cls, "LightningModule", "LightningDataModule"):
            found[key] = cls
    return found
