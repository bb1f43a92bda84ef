"""The config of a command: composed by Hydra, given the command's values, placed in a folder, and resolved."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf

from lehr.config import hydra_section, presets, project
from lehr.config.catalog import GROUPS, Catalog
from lehr.config.loader import is_project
from lehr.config.overrides import PLACES, Override, structure
from lehr.config.placeholders import filled
from lehr.config.resolving import Resolver, resolving, unresolved
from lehr.errors import InputError
from lehr.storage.folder import RunFolder, fresh_path
from lehr.values import RUN, Config, escaped, flatten, looks_interpolated

_ALWAYS_THERE = ("run_dir", "schedules")


@dataclass(frozen=True)
class SweepJob:
    folder: Path | None = None
    """The sweep's. By default it is the one that the config names."""
    number: int = 0


def compose(arguments: Sequence[str], catalog: Catalog, job: SweepJob | None = None) -> Config:
    """Compose the config of `lehr train ARGUMENTS`, with its interpolations resolved.

    Its keys and values are checked later, by `lehr.training.plan`.

    Args:
        arguments: the command's `KEY=VALUE` arguments.
        catalog: the folders to compose from.
        job: for a sweep's job, its number and the sweep's folder.
    """
    return Composition(arguments, catalog, job).config()


class Composition:
    """The stages of `compose`. `root` is what a Hydra application would get, with Hydra's own section in it."""

    def __init__(self, arguments: Sequence[str], catalog: Catalog, job: SweepJob | None = None) -> None:
        self.catalog, self.job, self.is_project = catalog, job, is_project(catalog)
        self.overrides = list(map(Override.parse, arguments))
        others = [override for override in self.overrides if override.key not in PLACES[1:]]
        self.composed, self.values, self.loader = (project if self.is_project else presets).choose(others, catalog)
        self.root, self.written_keys = self.composed.config, set(self.composed.config)
        if self.is_project:
            project.require_known_keys(self.root, self.values)
        else:
            _replace_other_lengths(self.root, self.values, self.loader.is_plain)
        self.deleted = _set_values(self.root, self.values, catalog, self.is_project or self.loader.is_plain)
        self.root.hydra = hydra_section.for_job(self.composed.hydra, self.overrides, job.number if job else None)

    @cached_property
    def place(self) -> str | None:
        """The folder of the run or the sweep, if the config names one. Of its two keys, the last one typed counts."""
        kind = "sweep" if self.job else "run"
        key, is_lehrs = f"hydra.{kind}.dir", self.has_lehrs("run_dir")
        typed = [each for each in self.overrides if each.key == key or (each.key == "run_dir" and is_lehrs)]
        if typed and typed[-1].key == key and typed[-1].value is not None:
            self.root.hydra[kind].dir = typed[-1].for_config
        elif is_lehrs and unresolved(self.root).get("run_dir") is not None:
            key = "run_dir"
        elif not self.is_project and self.composed.hydra[kind]["dir"] == hydra_section.DEFAULT_PLACES[kind]:
            return None
        return self._selected(key)

    @cached_property
    def sweep_folder(self) -> Path:
        return (self.job and self.job.folder) or Path(self.place or fresh_path(self._selected("name"), "sweep-"))

    @cached_property
    def folder(self) -> Path:
        """Of the run, or of the sweep's job."""
        if self.job is None:
            return Path(self.place) if self.place else fresh_path(self._selected("name"))
        sweep = self.sweep_folder
        self.root.hydra.sweep.dir = escaped(str(sweep.expanduser().absolute()))
        is_chosen = self.is_project or any(override.key == "hydra.sweep.subdir" for override in self.overrides)
        if is_chosen or self.composed.hydra["sweep"]["subdir"] != hydra_section.DEFAULT_PLACES["subdir"]:
            return sweep / self._selected("hydra.sweep.subdir")
        return sweep / f"{self.job.number:03}"

    @cached_property
    def resolver(self) -> Resolver:
        """Resolves `root`, now that the folder is known. A run that starts again keeps its first `${now:…}`."""
        with suppress(InputError, KeyError, TypeError, ValueError):
            if self.job is None and (run := RunFolder(self.folder)).holds_run:
                self.catalog.now = datetime.fromisoformat(run.read_config()["hydra"]["now"])
        self.root.hydra.runtime.output_dir = self.root.hydra.run.dir = escaped(hydra_section.absolute(self.folder))
        return Resolver(self.root, self.catalog, is_wary=self.is_project)

    def config(self) -> Config:
        keys = [key for key in self.root if key != "hydra"]
        if self.is_project:
            config, own, unread = project.as_config(self.resolver, self.written_keys, self.composed.choices)
        else:
            own = [key for key in keys if key not in GROUPS and self._is_of_own_group(str(key))]
            config, unread = {str(key): self.resolver.value(key) for key in keys if key not in own}, []
            presets.refuse_idle_values(self.root, config, self.values, self.loader.is_plain)
        config = _checked(config)
        if own:
            config["project"] = {str(key): self.resolver.value_if_any(key) for key in own}
        section = hydra_section.stored(self.resolver, self.loader, self.overrides, own, unread)
        config |= ({"hydra": section} if section else {}) | ({"deleted": self.deleted} if self.deleted else {})
        if section:  # it may change the working directory
            return config | {"run_dir": hydra_section.absolute(self.folder)}
        return config | {"run_dir": str(self.folder) if self.place or self.job or RUN in str(config) else None}

    def has_lehrs(self, key: str) -> bool:
        """Whether a key such as `sweep.trials` is Lehr's. A project may have one of that name."""
        return not (self.is_project and key.partition(".")[0] in self.written_keys)

    def section(self, key: str) -> Config:
        """Lehr's `sweep` or `launcher`."""
        if not isinstance(section := (self.has_lehrs(key) and self.resolver.value(key)) or {}, dict):
            raise InputError(f"{key}={section}: this project has no such group, and does not see Lehr's.")
        return filled(section, self.catalog, self.folder)

    def _is_of_own_group(self, key: str) -> bool:
        """Whether a key at the top is from one of the user's groups, or is there for others to refer to."""
        packages = {(choice.partition("@")[2] or choice).partition(".")[0] for choice in self.composed.choices}
        is_lehrs = key in ("name", "seed", "run_dir", "schedules", "monitor", "first_stage", "ckpt_path", "test")
        is_lehrs |= key in project.OF_FINE_TUNING and key not in self.written_keys
        return not is_lehrs and (key in packages or hydra_section.is_referred_to(key, unresolved(self.root)))

    def _selected(self, key: str) -> str:
        with resolving(self.catalog):
            return str(OmegaConf.select(self.root, key, throw_on_missing=True))


def as_preset(arguments: Sequence[str], catalog: Catalog) -> str:
    """The text of a file for `experiment=` that composes to the same run, whatever the defaults later become."""
    composition = Composition(arguments, catalog)
    composed = composition.composed
    base = composition.loader.load([f"model={composed.choices['model']}"])
    defaults = [
        {f"{'override ' * (key in base.choices)}/{key}": option}
        for key, option in sorted(composed.choices.items(), key=lambda item: item[0] in base.choices)
        if key.partition("@")[0] in ("model", "data", "optimizer", "schedule") and option
    ]
    body = cast(Config, OmegaConf.to_container(composed.config))
    body["schedules"] = dict.fromkeys(base.config.schedules) | body["schedules"]
    body = {key: value for key, value in body.items() if key not in ("run_dir", "logger", "sweep", "launcher", "hydra")}
    return "# @package _global_\n" + yaml.safe_dump({"defaults": defaults} | body, sort_keys=False, allow_unicode=True)


def with_values(config: DictConfig, values: list[Override], catalog: Catalog) -> Config:
    """A config that is composed already, with these values, resolved."""
    is_plain = catalog.is_plain_module(flatten(unresolved(config)).get("model._target_")) or "hydra" in config
    _replace_other_lengths(config, values, is_plain)
    deleted = _set_values(config, values, catalog, is_plain)
    resolver = Resolver(config, catalog)
    return _checked({str(key): resolver.value(key) for key in config}) | ({"deleted": deleted} if deleted else {})


def _replace_other_lengths(config: DictConfig, values: list[Override], is_plain: bool) -> None:
    """A length or a rate of validation that is given replaces the other way of saying it."""
    given = {override.key.removeprefix("trainer.") for override in values if override.value is not None}
    if {"max_steps", "max_epochs"} <= given and not is_plain:
        raise InputError("give trainer.max_steps or trainer.max_epochs, not both.")
    if "max_steps" in given:
        OmegaConf.update(config, "trainer.max_epochs", None)
    elif "max_epochs" in given and is_plain:
        OmegaConf.update(config, "trainer.max_steps", -1)
    if "check_val_every_n_epoch" in given and not is_plain:
        OmegaConf.update(config, "trainer.val_check_interval", None)


def _set_values(config: DictConfig, values: list[Override], catalog: Catalog, is_plain: bool) -> list[str]:
    """Apply the overrides that are plain values, and return the keys that `~` took from a task's config."""
    deleted: dict[str, None] = {}
    with resolving(catalog):
        for override in values:
            section, _, name = override.key.rpartition(".")
            is_deleted = override.prefix == "~" and override.key not in _ALWAYS_THERE and section != "monitor"
            holder: Any = OmegaConf.select(config, section) if is_deleted else None
            deleted.pop(override.key, None)
            if isinstance(holder, ListConfig) and name.isdigit():
                del holder[int(name)]
            elif isinstance(holder, DictConfig) and name in list(holder):
                del holder[name]
                deleted |= {} if is_plain else {override.key: None}
            else:
                is_parsed = is_plain and isinstance(override.parsed_value, bool | list | dict)
                value = override.parsed_value if is_parsed else override.for_config
                was_list = is_plain and isinstance(flatten(unresolved(config)).get(override.key), list)
                if was_list and isinstance(value, str):
                    value = structure(value) or value
                OmegaConf.update(config, override.key, value, force_add=True)
    return list(deleted)


def _checked(resolved: Config) -> Config:
    for key, value in flatten({name: each for name, each in resolved.items() if name != "project"}).items():
        if value == "???":
            raise InputError(f"{key} has no value. Add {key}=… to the command.")
        if looks_interpolated(key, value):
            raise InputError(f"{key}={value}: a value cannot hold ${{.")
    return with_monitor(resolved)


def with_monitor(config: Config) -> Config:
    """What `monitor` leaves open comes from a `ModelCheckpoint` among the callbacks, or an `EarlyStopping`'s mode."""
    if not isinstance(monitor := config.get("monitor"), dict):
        return config
    metric, mode = monitor.get("metric"), monitor.get("mode")
    for name, section in config["callbacks"].items() if isinstance(config.get("callbacks"), dict) else ():
        kind = str(section.get("_target_")).rpartition(".")[2] if isinstance(section, dict) else ""
        if kind == "ModelCheckpoint":
            metric = metric or section.get("monitor")
        if metric and kind in ("ModelCheckpoint", "EarlyStopping") and section.get("monitor") == metric:
            theirs = section.get("mode", "min")
            if (mode := mode or theirs) != theirs:
                raise InputError(f"monitor.mode is {mode}, but callbacks.{name} wants the {theirs} of {metric}.")
    return config | {"monitor": monitor | {"metric": metric, "mode": mode or "min"}}
