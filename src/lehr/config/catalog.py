"""The YAML files that configs are composed from: the user's own folders first, then Lehr's."""

import copy
import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from hydra.core.utils import env_override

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
ROOT_CONFIG = "train"

_TARGET = re.compile(r"""_target_["']?\s*:\s*["']?([\w.]+)""")
_IN_A_FAMILY = re.compile(r"^(lehr\.tasks\.\w+)\.\w+(\.\w+)$")
_OF_TORCH = re.compile(r"torch\.(nn|optim|optim\.lr_scheduler)\.[A-Z]\w+")
_OF_THE_TRAINER = re.compile(
    r"(pytorch_lightning|lightning\.pytorch)\.(callbacks|loggers|profilers|strategies)\.[A-Z]\w+"
    r"|lehr\.(callbacks|loggers)\.[A-Z]\w+"
)

_COMPOSED: dict[tuple[str, ...], Any] = {}
"""What Hydra has made of Lehr's own files, which do not change while a process runs."""


def shipped(name: str) -> Path:
    """A wheel holds these folders inside the package, and a checkout at its top."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def _yaml_files(folder: Path) -> Iterator[Path]:
    """Not those of runs, which are data, nor of installed packages. A group's folder may be a link."""
    linked = sorted(entry for entry in folder.iterdir() if entry.is_symlink() and entry.name in GROUPS)
    for parent, children, files in chain.from_iterable(map(os.walk, [folder, *linked])):
        is_skipped = not {"run.json", "sweep.json", "pyvenv.cfg"}.isdisjoint(files)
        children[:] = [] if is_skipped else sorted(name for name in children if name[0] != "." and name != "wandb")
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".yaml") and not is_skipped)


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace")


class Catalog:
    """The folders of YAML files from which configs are composed, and the classes that those files may name.

    Args:
        user_folders: the user's own folders, which are searched before Lehr's.
        config_name: the root config's file.
    """

    def __init__(self, user_folders: Iterable[Path | str] = (), config_name: str = ROOT_CONFIG) -> None:
        self.user_folders = [Path(folder).expanduser().absolute() for folder in user_folders]
        self.config_name = config_name.removesuffix(".yaml")
        for folder in self.user_folders:
            if not folder.is_dir():
                raise InputError(f"--config-dir {folder}: no such folder.")
            if any((folder / name).exists() for name in ("run.json", "sweep.json", "checkpoints/best.ckpt")):
                raise InputError(
                    f"--config-dir {folder} is a run or a sweep, not a folder of configs.\n"
                    "To repeat a run, use `lehr rerun`; to carry either on, `lehr resume`."
                )
        self.folders = [*self.user_folders, shipped("conf"), shipped("experiments")]
        self.root = next((_root_above(folder) for folder in self.user_folders if any(folder.glob("*.yaml"))), None)
        """A project's top folder. Only folders with a root config have one."""
        self.objects: dict[str, Any] = {}
        """What stands for some sections of a config, by key: objects made in Python, or their classes."""
        self.variables: set[str] = set()
        """Of the environment, those that the command's own config has asked for."""
        self.now = datetime.now()
        """For `${now:…}`."""
        self.composed = {} if self.user_folders else _COMPOSED
        self._find_code()

    def __getstate__(self) -> dict[str, Any]:
        kept = ("user_folders", "config_name", "folders", "root", "variables", "now")
        return {name: vars(self)[name] for name in kept} | {"objects": {}, "composed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._find_code()

    def _find_code(self) -> None:
        """The YAML files name classes in Python files that lie among them, beside them, or in the project."""
        places = [place for folder in self.user_folders for place in (folder, folder.parent)]
        places += [self.root, self.root / "src"] if self.root else []
        sys.path.extend(path for path in dict.fromkeys(map(str, places)) if path not in sys.path)

    @contextmanager
    def environment(self) -> Iterator[None]:
        """Set `PROJECT_ROOT` and a project's .env variables, as rootutils does. The real environment wins."""
        own = (
            {"PROJECT_ROOT": str(self.root)} | dotenv_values(self.root / ".env", encoding="utf-8-sig")
            if self.root
            else {}
        )
        with env_override({name: value for name, value in own.items() if value is not None and name not in os.environ}):
            yield

    @cached_property
    def files(self) -> dict[Path, list[Path]]:
        """The YAML files in each folder."""
        files, presets = {folder: list(_yaml_files(folder)) for folder in self.folders}, self.folders[-1]
        # In a clone, the scripts beside the presets have config files of their own.
        return files | {presets: [path for path in files[presets] if path.relative_to(presets).parts[0] in GROUPS]}

    @cached_property
    def groups(self) -> dict[str, dict[str, Path]]:
        """The file of each option of each group."""
        groups: dict[str, dict[str, Path]] = {}
        for folder in reversed(self.folders):
            for path in self.files[folder]:
                group, *option = path.relative_to(folder).with_suffix("").parts
                if option and group != "hydra" and group[0] != "_":
                    groups.setdefault(group, {})["/".join(option)] = path
        return groups

    def has_group(self, name: str) -> bool:
        """Whether there is such a config group, or one inside another, such as model/net."""
        top, _, inner = name.partition("/")
        return any(not inner or option.startswith(f"{inner}/") for option in self.groups.get(top, ()))

    @cached_property
    def targets(self) -> set[str]:
        """The classes that these files name. No config, least of all a stored one, may name another."""
        named = {target for paths in self.files.values() for path in paths for target in _TARGET.findall(_text(path))}
        return named | MOVED_CLASSES.keys()

    def knows_variable(self, name: str) -> bool:
        """Whether the user's own files or arguments name it. A stored config can reach no other."""
        texts = (_text(path) for folder in self.user_folders for path in self.files[folder])
        return name in self.variables or any(re.search(rf"\b{re.escape(name)}\b", text) for text in texts)

    @property
    def holds_model(self) -> bool:
        """Whether the model itself is here, as in `lehr.fit`, and not only its class."""
        return not isinstance(self.objects.get("model"), type | None)

    def without(self, key: str) -> "Catalog":
        """A copy that lacks the Python object for this key."""
        other = copy.copy(self)
        vars(other).update(vars(self), objects={name: value for name, value in self.objects.items() if name != key})
        return other

    def allows(self, target: str, key: str) -> bool:
        """Whether a config may name the class `target` under `key`.

        Besides those in `targets`, it may name torch's layers and optimizers, a Trainer's parts, and a project's own.
        """
        pattern = _OF_THE_TRAINER if key.startswith(("callbacks.", "logger", "trainer.")) else _OF_TORCH
        # `lehr.fit` names a built-in model by its module, and Lehr's files name it by its package.
        is_named = target in self.targets or _IN_A_FAMILY.sub(r"\1\2", target) in self.targets
        return is_named or bool(pattern.fullmatch(target)) or self._is_class_of_the_project(target)

    def _is_class_of_the_project(self, target: str) -> bool:
        homes = (self.root, self.root / "src") if self.root else ()

        def is_own(module: str) -> bool:
            spec = importlib.util.find_spec(module.partition(".")[0])
            places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]] if spec else []
            return any(place.parent in homes for place in places)

        with suppress(ImportError, AttributeError, ValueError):
            if homes and is_own(target):
                return isinstance(cls := pkgutil.resolve_name(target), type) and is_own(cls.__module__)
        return False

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
        named = {name: _TARGET.findall(_text(self.groups[group][name])) for name in self.options(group)}
        return {name: targets[0] for name, targets in named.items() if targets}

    def options(self, group: str) -> list[str]:
        """The options to choose from. A file whose name starts with _ only holds what others share."""
        top, slash, inner = group.partition("/")
        prefix = inner + slash
        names = (name.removeprefix(prefix) for name in self.groups.get(top, {}) if name.startswith(prefix))
        return sorted(name for name in names if not name.startswith("_"))

    def require(self, group: str, option: str) -> None:
        """Raise an `InputError`, with the nearest names, unless the group has this option."""
        if option.removesuffix(".yaml") not in self.options(group):
            raise InputError(f"{group}={option}: no such {group}.{advice(option, self.options(group), f'{group}=')}")

    def as_arguments(self) -> list[str]:
        """The flags that give another command this catalog."""
        flags = [argument for folder in self.user_folders for argument in ("--config-dir", str(folder))]
        return flags + ["--config-name", self.config_name] * (self.config_name != ROOT_CONFIG)


def _root_above(folder: Path) -> Path:
    """The nearest folder with rootutils' mark, or else the one that holds the configs, or their src/."""
    folder = Path(os.path.normpath(folder))
    marked = (place for place in (folder, *folder.parents) if (place / ".project-root").exists())
    return next(marked, folder.parent.parent if folder.parent.name == "src" else folder.parent)
