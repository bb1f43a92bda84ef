"""From a composed config to plain values, with Hydra's resolvers and Lehr's, and with placeholders."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf

from lehr.config.catalog import Catalog
from lehr.config.loader import explaining_errors
from lehr.config.placeholders import Placeholders
from lehr.errors import InputError
from lehr.values import described, flatten

_OWN_RATES = ("optimizer.lr", "model.optimizer.lr", "model.lr", "model.learning_rate")


def scheduled_key(name: str, config: Mapping[str, Any]) -> str:
    """The key of the number that `schedules.NAME` governs, given a flattened config."""
    for callback in {key.split(".")[1] for key in config if key.startswith("callbacks.")}:
        if name.startswith(f"{callback}_"):
            return f"callbacks.{callback}.{name.removeprefix(f'{callback}_')}"
    return next((key for key in _OWN_RATES if key in config), "optimizer.lr") if name == "lr" else f"model.{name}"


def _base(factor: float = 1, *, _parent_: DictConfig) -> object:
    """`${base:}` in a schedule is the number that it governs, and `${base:0.1}` a tenth of that.

    Where the config has no learning rate it is 1, so the schedule is a factor on the module's own.
    """
    # In a key, ... leads to what lies beside `schedules`.
    beside = {
        name: unresolved(OmegaConf.select(_parent_, f"...{name}")) for name in ("model", "optimizer", "callbacks")
    }
    key = scheduled_key(str(_parent_._key()), flatten({name: each for name, each in beside.items() if each}))
    value = OmegaConf.select(_parent_, f"...{key}", default=1.0 if key == "optimizer.lr" else None)
    return float(f"{value * factor:.15g}") if factor != 1 and isinstance(value, int | float) else value


def unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config, enum_to_str=True) if OmegaConf.is_config(config) else config


@contextmanager
def resolving(catalog: Catalog) -> Iterator[None]:
    """Register the resolvers for this block alone, as OmegaConf's are global. An application's `base` wins."""
    resolvers: dict[str, Any] = {
        "base": _base,
        "lehr.unless": lambda other, value: None if other else value,
        "now": lambda pattern: catalog.now.strftime(pattern),
        "hydra": lambda key, *, _root_: OmegaConf.select(_root_, f"hydra.{key}", throw_on_missing=True),
        "python_version": lambda level="minor": ".".join(
            map(str, sys.version_info[: ("major", "minor", "micro").index(level) + 1])
        ),
    }
    # Hydra's own read its global state, which describes another job.
    displaced = {name: OmegaConf.has_resolver(name) for name in resolvers}
    free = [name for name in resolvers if name != "base" or not displaced[name]]
    for name in free:
        OmegaConf.register_new_resolver(name, resolvers[name], replace=True)
    try:
        with catalog.environment(), explaining_errors(catalog):
            yield
    finally:
        for name in free:
            OmegaConf.clear_resolver(name)
        if displaced["hydra"]:
            setup_globals()


class Resolver:
    """Resolves a config key by key, with placeholders for the run's folder, the project's and any credentials."""

    def __init__(self, root: DictConfig, catalog: Catalog, is_wary: bool = False) -> None:
        self.root, self.catalog, self.written = root, catalog, unresolved(root)
        run_dir = OmegaConf.select(root, "hydra.runtime.output_dir")
        with catalog.environment():
            self.placeholders = Placeholders(str(self.written), catalog, run_dir, is_wary)

    def value(self, key: Any) -> Any:
        """The resolved value of a key at the top, or of a tuple of keys. None if it is not there."""
        *sections, name = key if isinstance(key, tuple) else (key,)
        with resolving(self.catalog):
            node, written = self.root, self.written
            for section in sections:
                node, written = node[section], written[section] if isinstance(written, dict) else written
            if node is None or name not in list(node):
                return None
            if OmegaConf.is_missing(node, name):
                return "???"
            value = node[name]
            value = (
                OmegaConf.to_container(value, resolve=True, enum_to_str=True) if OmegaConf.is_config(value) else value
            )
            return self.placeholders.put_into(value, str(name), written[name] if isinstance(written, dict) else written)

    def value_if_any(self, *path: Any) -> Any:
        """As `value`, but what cannot be resolved stays as written. Hydra too resolves only what a script reads."""
        try:
            return described(self.value(path))
        except InputError:
            written = self.written
            for name in path:
                written = written[name] if isinstance(written, dict) else written
            if isinstance(written, dict):
                return {str(name): self.value_if_any(*path, name) for name in written}
            return described(written)
