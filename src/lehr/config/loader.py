"""Hydra's composition over a catalog, without Hydra's global state, and with its errors put briefly."""

import copy
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lehr.config.catalog import ROOT_CONFIG, Catalog, shipped
from lehr.errors import InputError, advice
from lehr.values import Config


@dataclass
class Composed:
    """A config with its interpolations unresolved, Hydra's own section apart, and the overrides that gave them."""

    config: DictConfig
    hydra: Config
    overrides: list[str]

    @property
    def choices(self) -> dict[str, Any]:
        """The option that was taken from each group."""
        return self.hydra["runtime"]["choices"]


class Loader:
    def __init__(self, catalog: Catalog, is_plain: bool = False, is_project: bool = False) -> None:
        """For a plain LightningModule, Lightning's defaults replace Lehr's. A project sees no file of Lehr's."""
        self.catalog, self.is_plain, self.is_project = catalog, is_plain, is_project
        own, lehrs = catalog.user_folders, catalog.folders[len(catalog.user_folders) :]
        folders = [*own, *([] if is_project else [*[shipped("conf") / "_plain"] * is_plain, *lehrs])]
        search_path = create_config_search_path(None)
        if "optuna" not in ConfigLoaderImpl(search_path).get_group_options("hydra/sweeper"):
            folders.append(shipped("conf") / "_without_optuna")
        for folder in reversed(folders):
            search_path.prepend("lehr" if folder not in own else "main", f"file://{folder}")
        self.hydra = ConfigLoaderImpl(search_path)

    def load(self, overrides: Sequence[str], name: str | None = None, mode: RunMode = RunMode.RUN) -> Composed:
        """Compose the root config `name`; "" names none. It is cached, as a sweep's jobs mostly choose alike."""
        name = self.catalog.config_name if name is None else name
        key = (name, str((self.is_plain, self.is_project, mode)), *overrides)
        if key not in self.catalog.composed:
            self.catalog.composed[key] = self._load(list(overrides), name, mode)
        return copy.deepcopy(self.catalog.composed[key])

    def _load(self, overrides: list[str], name: str, mode: RunMode) -> Composed:
        with explaining_errors(self.catalog), self.catalog.environment(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Defaults list is missing `_self_`")
            try:
                config = self.hydra.load_configuration(name or None, overrides, mode, from_shell=False)
            except (AssertionError, AttributeError) as error:  # how it refuses a key below one that is null
                keys = " ".join(override for override in overrides if "hydra." in override)
                raise InputError(f"Hydra cannot set {keys} on the command line. Put it into a file.") from error
        OmegaConf.set_struct(config, False)
        hydra = cast(Config, OmegaConf.to_container(config.pop("hydra"), enum_to_str=True))
        return Composed(config, {key: value for key, value in hydra.items() if "help" not in key}, overrides)

    def option(self, group: str, name: str) -> Config:
        """What one option declares, unresolved."""
        declared = cast(Config, OmegaConf.to_container(self.load([], f"{group}/{name}").config))
        return declared.get(group, {})


def is_project(catalog: Catalog) -> bool:
    """Whether the root config is the user's own, and not built on Lehr's or a copy of it."""
    name = catalog.config_name
    if not any((folder / f"{name}.yaml").is_file() for folder in catalog.user_folders):
        if name != ROOT_CONFIG:
            names = {ROOT_CONFIG, *(path.stem for folder in catalog.user_folders for path in folder.glob("*.yaml"))}
            raise InputError(f"--config-name {name}: no --config-dir holds {name}.yaml.{advice(name, sorted(names))}")
        return False
    if (key := ("is_project", name)) not in catalog.composed:
        try:
            config = Loader(catalog).load([], name, RunMode.MULTIRUN).config
            catalog.composed[key] = not {"run_dir", "schedules"} <= set(config)
        except InputError:  # composing it as a project reports the fault, if it is one there too
            catalog.composed[key] = True
    return catalog.composed[key]


@contextmanager
def explaining_errors(catalog: Catalog) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        missing = error.missing_cfg_file or ""
        group, _, option = missing.rpartition("/")
        if catalog.has_group(group):
            catalog.require(group, option)
        remedy = advice(option, error.options or ())
        remedy += "\nIf it is a plugin's, install that." if missing.startswith("hydra/") else ""
        raise InputError(str(error).partition("\n\n")[0].strip() + remedy) from error
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        if "Unsupported interpolation type" in problem:
            problem += ".\nLehr does not run your script. Register the resolver in a module under hydra_plugins/."
        raise InputError(f"{getattr(error, 'full_key', None) or 'the config'}: {problem}") from error
    except (HydraException, yaml.YAMLError, ValueError) as error:
        text = str(error).strip() or str(error.__cause__).splitlines()[0]
        raise InputError("cannot compose the config: " + re.sub(r"\n\s*", "\n", text) + _on_defaults(text)) from error


def _on_defaults(message: str) -> str:
    """Advice on a defaults list, where Hydra's message leaves the remedy open."""
    if re.match(r"In '?model/\S+ (Could not override|Override) '", message):
        return (
            "\n`override` replaces an earlier choice. A model's file makes the first, unless it builds on another "
            "model's, so leave the word out, as in `- /data: umls`."
        )
    if found := re.search(r"Multiple values for (\S+)\. To override a value use 'override \S+ (\S+)'", message):
        return f"\nIn a group's file, the name needs a slash before it: `- override /{found[1]}: {found[2]}`."
    return ""
