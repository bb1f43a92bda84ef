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

from lehr.config.catalog import Catalog
from lehr.errors import InputError
from lehr.values import Config


@dataclass
class Composed:
    """A config with its interpolations unresolved, and the option that was taken from each group."""

    config: DictConfig
    choices: dict[str, Any]


class Loader:
    def __init__(self, catalog: Catalog, is_plain: bool = False) -> None:
        """For a plain LightningModule, Lightning's defaults take the place of Lehr's."""
        self.catalog, self.is_plain = catalog, is_plain
        folders, own = catalog.folders, len(catalog.user_folders)
        search_path = create_config_search_path(None)
        for folder in reversed([*folders[:own], *[catalog.plain_defaults] * is_plain, *folders[own:]]):
            search_path.prepend("lehr", f"file://{folder}")
        self.hydra = ConfigLoaderImpl(search_path)

    def load(self, choices: Sequence[str], name: str = "train") -> Composed:
        """A sweep's jobs mostly make the same choices, so each set of them is composed once."""
        key = (name, str(self.is_plain), *choices)
        if key not in self.catalog.composed:
            self.catalog.composed[key] = self._load(choices, name)
        return copy.deepcopy(self.catalog.composed[key])

    def _load(self, choices: Sequence[str], name: str) -> Composed:
        with explaining_errors(self.catalog), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Defaults list is missing `_self_`")
            config = self.hydra.load_configuration(name, list(choices), RunMode.RUN, from_shell=False)
        OmegaConf.set_struct(config, False)
        return Composed(config, dict(config.pop("hydra").runtime.choices))

    def option(self, group: str, name: str) -> Config:
        """What one option declares, unresolved."""
        declared = cast(Config, OmegaConf.to_container(self.load([], f"{group}/{name}").config))
        return declared.get(group, {})


@contextmanager
def explaining_errors(catalog: Catalog) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group in catalog.groups:
            catalog.require(group, option)
        raise InputError(str(error).partition("\n\n")[0].strip()) from error
    except OmegaConfBaseException as error:
        key = getattr(error, "full_key", None)
        raise InputError(f"{key or 'the config'}: {str(error).splitlines()[0]}") from error
    except (HydraException, yaml.YAMLError, ValueError) as error:
        raise InputError("cannot compose the config: " + re.sub(r"\n\s*", "\n", str(error).strip())) from error
