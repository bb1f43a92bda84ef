"""A project with a root config of its own, read as lightning-hydra-template's train.py reads it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.object_type import ObjectType
from omegaconf import DictConfig

from lehr.config.catalog import Catalog, shipped
from lehr.config.loader import Composed, Loader, explaining_errors
from lehr.config.overrides import Override
from lehr.config.resolving import Resolver, unresolved
from lehr.errors import InputError, advice
from lehr.values import RUN, Config

OF_FINE_TUNING = ("init_from", "init_except", "freeze")
_OF_STAGES = ("train", "test", "ckpt_path")
_ADDED_BY_LEHR = ("run_dir", "monitor", "sweep", "launcher", "name", "seed", *_OF_STAGES, *OF_FINE_TUNING)
"""These may be typed without a `+`, though no file of the project has them."""
_STOCK_TRAINER = re.compile(r"(pytorch_lightning|lightning(\.pytorch)?)(\.trainer){0,2}\.Trainer")
_PROGRESS = {"_target_": "lehr.callbacks.progress.Progress"}


def choose(overrides: Sequence[Override], catalog: Catalog) -> tuple[Composed, list[Override], Loader]:
    """What the groups and Hydra's keys give, the values that are still to be set, and the loader."""
    loader = Loader(catalog, is_project=True)
    hydras = [each for each in overrides if each.is_hydras or "@" in each.key or _is_group(each, loader, overrides)]
    # Hydra has no `logger=null`, though everyone tries it.
    typed = [f"~{each.key}" if each.value is None and not each.is_hydras else each.for_hydra for each in hydras]
    return loader.load(typed), [each for each in overrides if each not in hydras], loader


def _is_group(override: Override, loader: Loader, overrides: Sequence[Override]) -> bool:
    if "." in override.key or isinstance(override.parsed_value, dict):
        return False
    paths = [each.for_hydra for each in overrides if each.key == "hydra.searchpath"]
    name = loader.catalog.config_name
    with explaining_errors(loader.catalog):
        return any(loader.hydra.get_group_options(override.key, kind, name, paths) for kind in ObjectType)


def require_known_keys(root: DictConfig, values: Sequence[Override]) -> None:
    """As in Hydra, a new key takes a `+`. Below a `_target_` it need not, since the constructor knows its keys."""
    known, added = unresolved(root), [each.key for each in values if "+" in each.prefix]
    for override in values:
        section: Any = known
        names = override.key.split(".")
        if any(f"{override.key}.".startswith(f"{key}.") for key in added):
            continue
        for depth, name in enumerate(names):
            if not isinstance(section, dict):
                break
            if name in section:
                section = section[name]
            elif override.prefix == "~":
                raise InputError(f"~{override.key}: the config has no such key.")
            elif (
                "_target_" in section
                or names[:depth] == ["trainer"]
                or (not depth and name in _ADDED_BY_LEHR)
                or (not depth and override.key == "optimizer.groups")
            ):
                break
            else:
                prefix = "".join(f"{each}." for each in names[:depth])
                raise InputError(
                    f"{prefix}{name}: no such key.{advice(name, map(str, section), prefix)}\n"
                    f"To add it, write +{override.key}={override.raw}."
                )


def as_config(resolver: Resolver, written_keys: set[Any], choices: Config) -> tuple[Config, list[Any], list[str]]:
    """The run's config, the keys that are the project's own, and the parts that name no class and so are left out."""
    written, unread = resolver.written, list[str]()
    data_key = "data" if "datamodule" not in written or _has_target(written.get("data")) else "datamodule"
    taken = ["model", "trainer", "callbacks", "logger", "seed", "test", *[data_key] * bool(written.get(data_key))]
    taken += [key for key in ("run_dir", "name", "sweep", "launcher", *OF_FINE_TUNING) if key not in written_keys]
    if not _has_target(model := resolver.value("model")):
        raise InputError(f"{resolver.catalog.config_name}.yaml gives no model._target_, so Lehr cannot make the model.")
    option = str(choices.get("model") or model["_target_"].rpartition(".")[2]).removesuffix(".yaml")
    config: Config = {
        "name": re.sub(r"[^\w.-]|^\W", "_", option.rpartition("/")[2]),
        "seed": resolver.value("seed"),
        "model": model,
        "data": resolver.value(data_key) if _has_target(data := resolver.value_if_any(data_key)) else None,
        "schedules": {},
        "monitor": {"metric": None, "mode": None},
        "trainer": _trainer(resolver.value("trainer") or {}),
        "callbacks": _parts(resolver, "callbacks", unread),
        "logger": _parts(resolver, "logger", unread),
    }
    if data and not config["data"]:
        taken.remove(data_key)
    for key in ("name", "sweep", "launcher", "monitor", "optimizer", "schedules", *OF_FINE_TUNING):
        if written.get(key) and (key in taken or _is_lehrs(key, written[key])):
            value = resolver.value(key)
            config[key] = config[key] | value if key == "monitor" else value
            taken.append(key)
    shows_progress = any("Progress" in part["_target_"] for part in config["callbacks"].values())
    if not shows_progress and "enable_progress_bar" not in config["trainer"]:
        config["callbacks"].setdefault("progress", _PROGRESS)
    return _with_stages(config, resolver), [key for key in written if key not in (*taken, "hydra")], unread


def _has_target(section: Any) -> bool:
    return isinstance(section, dict) and isinstance(section.get("_target_"), str)


def _is_lehrs(key: str, section: Any) -> bool:
    """Whether a section is meant for Lehr. A project may have a key of the same name, with another meaning."""
    if key in OF_FINE_TUNING:
        return False
    if key == "optimizer" and isinstance(section, dict) and section.keys() == {"groups"}:
        return True
    if not isinstance(section, dict) or key == "monitor":
        return isinstance(section, dict) and section.keys() <= {"metric", "mode"}
    parts = section.values() if key == "schedules" else [section]
    return all(_has_target(part) and part["_target_"].startswith("lehr.") for part in parts)


def _trainer(section: Config) -> Config:
    """The section over Lightning's defaults. A stock `_target_` is dropped, as the model decides the package."""
    defaults = yaml.safe_load((shipped("conf") / "_plain/trainer/default.yaml").read_bytes())
    is_stock = _STOCK_TRAINER.fullmatch(section.get("_target_") or "lightning.Trainer")
    dropped = ("_partial_", "_convert_", "_recursive_", *["_target_"] * bool(is_stock))
    given = {key: value for key, value in section.items() if key not in dropped}
    return (
        defaults
        | {"check_val_every_n_epoch": 1}
        | {k: v for k, v in given.items() if v is not None or k not in defaults}
    )


def _parts(resolver: Resolver, key: str, unread: list[str]) -> Config:
    """Callbacks or loggers by name. An experiment often has settings for some that were not chosen."""
    section = resolver.written.get(key)
    section = resolver.value(key) if isinstance(section, str) else section
    if _has_target(section) or isinstance(section, list):
        listed = resolver.value(key) if isinstance(section, list) else [resolver.value(key)]
        section = {f"{key}_{place}": part for place, part in enumerate(listed)}
    else:
        section = {
            str(name): resolver.value((key, name)) if _has_target(part) or isinstance(part, str) else part
            for name, part in (section if isinstance(section, dict) else {}).items()
        }
    unread += [f"{key}.{name}" for name, part in section.items() if part and not _has_target(part)]
    return {name: part for name, part in section.items() if _has_target(part)}


def _with_stages(config: Config, resolver: Resolver) -> Config:
    """`train`, `test` and `ckpt_path`. A root config such as eval.yaml has only the last, and trains nothing."""
    flags = {key: resolver.value(key) for key in ("train", "test")}
    start = resolver.value("ckpt_path")
    if start and flags["train"] is None and resolver.catalog.config_name.startswith(("eval", "test")):
        flags["train"] = False
    for key, value in flags.items():
        if isinstance(value, str | int) and value not in (True, False):
            raise InputError(f"{key}={value}: it must be true or false.")
    if flags["train"] in (False,):
        config = config | {"train": False, "trainer": config["trainer"] | {"max_steps": 0}}
    # A checkpoint in the run's own folder says only that the run should go on, which it does anyway.
    is_own = isinstance(start, str) and (start.startswith(RUN) or start == "last")
    is_own |= bool(start) and Path(start).absolute().is_relative_to(resolver.written["hydra"]["runtime"]["output_dir"])
    return (
        config
        | ({"ckpt_path": start} if start and not is_own else {})
        | ({"test": False} if flags["test"] in (False,) else {})
    )
