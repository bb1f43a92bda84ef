"""The YAML files that configs are composed from: the user's own folders first, then Lehr's."""

import copy
import importlib
import re
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from lehr.errors import InputError, advice
from lehr.released import MOVED_CLASSES
from lehr.startup import import_lightning

GROUPS = (
    "model",
    "data",
    "experiment",
    "sweep",
    "optimizer",
    "schedule",
    "trainer",
    "callbacks",
    "logger",
    "launcher",
    "debug",
)

_TARGET = re.compile(r"""_target_["']?\s*:\s*["']?([\w.]+)""")


_OF_TORCH = re.compile(r"torch\.(nn|optim|optim\.lr_scheduler)\.[A-Z]\w+")
_OF_LIGHTNING = re.compile(
    r"(pytorch_lightning|lightning\.pytorch)\.(callbacks|loggers|profilers|strategies)\.[A-Z]\w+"
)


_COMPOSED: dict[tuple[str, ...], Any] = {}
"""What Hydra has made of Lehr's own files, which do not change while a process runs."""


def _shipped(name: str) -> Path:
    """A wheel holds these folders inside the package, and a checkout at its top."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def _targets(path: Path) -> list[str]:
    return _TARGET.findall(path.read_text("utf-8", "replace"))


class Catalog:
    def __init__(self, user_folders: Iterable[Path | str] = ()) -> None:
        self.user_folders = [Path(folder).expanduser().absolute() for folder in user_folders]
        for folder in self.user_folders:
            if not folder.is_dir():
                raise InputError(f"--config-dir {folder}: no such folder.")
            if (folder / "run.json").exists():
                raise InputError(
                    f"--config-dir {folder} is a run, not a folder of configs.\nTo carry it on, use `lehr resume`."
                )
            # Its YAML files name classes in the Python files that lie in it, or beside it.
            sys.path.extend(path for path in (str(folder), str(folder.parent)) if path not in sys.path)
        self.folders = [*self.user_folders, _shipped("conf"), _shipped("experiments")]
        self.plain_defaults = _shipped("conf") / "_plain"
        self.objects: dict[str, Any] = {}
        """What stands for some sections of a config, by key: objects made in Python, or their classes."""
        self.composed = {} if self.user_folders else _COMPOSED

    @cached_property
    def groups(self) -> dict[str, dict[str, Path]]:
        """The file of each option of each group."""
        groups: dict[str, dict[str, Path]] = {}
        for folder in reversed(self.folders):
            for path in sorted(path for group in GROUPS for path in (folder / group).rglob("*.yaml")):
                group, *option = path.relative_to(folder).with_suffix("").parts
                groups.setdefault(group, {})["/".join(option)] = path
        return groups

    @cached_property
    def targets(self) -> set[str]:
        """The classes that these files name. No config, least of all a stored one, may name another."""
        paths = (path for folder in self.folders for group in GROUPS for path in (folder / group).rglob("*.yaml"))
        named = {target for path in paths if not path.with_name("run.json").exists() for target in _targets(path)}
        return named | MOVED_CLASSES.keys()

    @property
    def holds_model(self) -> bool:
        """Whether the model itself is here, as in `lehr.fit`, and not only its class."""
        return not isinstance(self.objects.get("model"), type | None)

    def without(self, key: str) -> "Catalog":
        other = copy.copy(self)
        other.objects = {name: value for name, value in self.objects.items() if name != key}
        return other

    def allows(self, target: str, key: str) -> bool:
        """torch's layers and optimizers need no file to name them, nor do Lightning's parts in their own places."""
        is_of_the_trainer = key.startswith(("callbacks.", "logger", "trainer."))
        return target in self.targets or bool((_OF_LIGHTNING if is_of_the_trainer else _OF_TORCH).fullmatch(target))

    def is_plain_module(self, target: Any) -> bool:
        """Whether a model is a LightningModule but no `Task`. Only a user's own code is imported to find out."""
        if (cls := self.objects.get("model")) is None:
            if not isinstance(target, str) or target.startswith("lehr.") or target not in self.targets:
                return False
            module, _, name = target.rpartition(".")
            try:
                import_lightning()
                cls = getattr(importlib.import_module(module), name)
            except (ImportError, AttributeError, ValueError):
                return False  # checking the config reports it
        return all(
            base.__module__ != "lehr.core.task" for base in (cls if isinstance(cls, type) else type(cls)).__mro__
        )

    def targets_in(self, group: str) -> dict[str, str]:
        """The class that each of a group's options names."""
        return {name: found[0] for name in self.options(group) if (found := _targets(self.groups[group][name]))}

    def options(self, group: str) -> list[str]:
        """The options to choose from. A file whose name starts with _ only holds what others share."""
        return sorted(name for name in self.groups.get(group, {}) if not name.startswith("_"))

    def require(self, group: str, option: str) -> None:
        if option not in self.options(group):
            raise InputError(f"{group}={option}: no such {group}.{advice(option, self.options(group), f'{group}=')}")

    def as_arguments(self) -> list[str]:
        """The flags that give another command this catalog."""
        return [argument for folder in self.user_folders for argument in ("--config-dir", str(folder))]
