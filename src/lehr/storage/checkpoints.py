"""Checkpoints that a kill or a full disk cannot damage, and that load as data alone."""

import io
import logging
import os
import pickle
import shutil
import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from lehr import credentials
from lehr.errors import DamagedFile, InputError
from lehr.files.atomic import replacing, reporting_write_errors, set_aside
from lehr.storage.folder import RunFolder
from lehr.storage.identity import Identity, identity_of

log = logging.getLogger(__name__)

T = TypeVar("T")

Checkpoint: TypeAlias = dict[str, Any]

PROGRESS_KEY = "lehr"
"""Where a run's checkpoint holds its `Progress`."""
INFO_KEY = "lehr_data"
"""Where it holds the content of data.pt."""

HARMLESS: list[Any] = [np.ndarray, np.empty(0).__reduce__()[0], np.dtype, type(Path()), Namespace, timedelta]
HARMLESS += [type(np.dtype(code)) for code in "?bBhHiIlLefd"]
"""What Lehr loads besides tensors and plain values. None of it runs code."""


def is_data(value: Any, also: Iterable[Any] = ()) -> bool:
    """Whether it loads with `weights_only=True`, given that the classes in `also` are allowed."""
    if value is None or type(value) in (bool, int, float, str) or callable(value):
        return not callable(value)
    try:
        torch.save(_changed(value, torch.Tensor, lambda tensor: None), file := io.BytesIO())
        with torch.serialization.safe_globals(list(also)):
            torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception:  # pickling fails in many ways
        return False
    return True


def as_data(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint without what would stop it from loading as data, where that does no harm.

    NumPy's numbers become Python's. Hyperparameters that are objects are left out, as resuming never reads them.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if type(value).__name__ == "ListConfig" else value

    result = _changed(checkpoint, np.generic, np.generic.item)
    for prefix in ("", "datamodule_"):
        if given := result.get(key := f"{prefix}hyper_parameters"):
            result[key] = {name: value for name, value in plain(given).items() if is_data(value)}
            result.pop(f"{prefix}hparams_type", None)
    return result


def _changed(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple) and not (len(value) > 100 and isinstance(value[0], str)):  # not a vocabulary
        return type(value)(_changed(item, kind, change) for item in value)
    if type(value) is dict or (kind is torch.Tensor and type(value).__name__ == "OrderedDict"):
        return {key: _changed(item, kind, change) for key, item in value.items()}
    return change(value) if isinstance(value, kind) else value


class _Hiding(pickle._Pickler):
    """A pickler that hides credentials wherever they lie, as in a saved layer. The C one cannot alter texts."""

    def save(self, value: Any, *args: Any, **kwargs: Any) -> None:
        super().save(credentials.hidden(value) if type(value) is str else value, *args, **kwargs)  # type: ignore[misc]


def save_tensors(content: dict[str, Any], path: Path, identity: Identity | None = None) -> None:
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        try:
            hiding = SimpleNamespace(Pickler=_Hiding, __name__="pickle")
            with partial.open("wb") as file:
                torch.save(content, file, hiding if credentials.are_in_use() else pickle)
        except RuntimeError as error:  # how torch passes on a full disk
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
        if identity:
            identity.add_to(partial)


def load_tensors(path: Path) -> dict[str, Any]:
    """A file of `torch.save` that holds a dictionary of tensors and plain values, and nothing that runs."""
    try:
        with torch.serialization.safe_globals(HARMLESS):
            content = torch.load(whole(path), map_location="cpu", weights_only=True)
        if not isinstance(content, dict):
            raise ValueError
    except FileNotFoundError as error:
        raise DamagedFile(f"{path} is missing.") from error
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise DamagedFile(f"{path} is damaged, or holds more than tensors and plain values.") from error
    return credentials.shown(content)


class _Inert:
    """Stands for an object in a checkpoint, so that nothing is imported or called to make it."""

    def __init__(self, *args: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def _as_dict(*default: Any) -> dict[Any, Any]:
    """torch sets items only on plain dictionaries."""
    return {}


def load_foreign(path: Path) -> dict[str, Any]:
    """Any dictionary that `torch.save` wrote. Where it held an object, it has one that does nothing."""
    try:
        with torch.serialization.safe_globals(HARMLESS):
            unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            stand_ins: list[Any] = [
                (_as_dict if name == "collections.defaultdict" else _Inert, name) for name in unknown
            ]
            with torch.serialization.safe_globals(stand_ins):
                content = torch.load(path, map_location="cpu", weights_only=True)
        content.keys()
    except Exception as error:
        reason = "no such file" if not path.exists() else "it cannot be read as a checkpoint of Lightning's"
        raise InputError(f"{path}: {reason}.") from error
    return content


def load_lightning_checkpoint(path: Path) -> Checkpoint:
    """Any Trainer's checkpoint, as data. Its hyperparameters, which are often objects, are left out."""
    if "state_dict" not in (content := load_foreign(path)):
        raise InputError(f"{path}: it cannot be read as a checkpoint of Lightning's.")
    checkpoint = {
        key: value for key, value in content.items() if not key.endswith(("hyper_parameters", "hparams_type"))
    }
    if keys := [key for key, value in checkpoint.items() if not is_data(value, HARMLESS)]:
        raise InputError(f"{path} holds objects under {', '.join(keys)}, and Lehr loads only data.")
    return credentials.shown(checkpoint)


def whole(path: Path) -> Path:
    """The path, if its checksums are right. torch.load does not look at them."""
    with suppress(zipfile.BadZipFile, EOFError, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:
            return path
    raise DamagedFile(f"{path} is damaged.")


class _OfAnotherRun(DamagedFile):
    pass


def _own(path: Path, run: RunFolder) -> Path:
    if (found := identity_of(path)) and (own := run.identity()) and found.id != own.id:
        raise _OfAnotherRun(f"{path} is from another run.")
    return path


def _problem(error: DamagedFile) -> str:
    return "is from another run" if isinstance(error, _OfAnotherRun) else "is damaged"


def load_info(run: RunFolder) -> dict[str, Any]:
    """The content of data.pt, or the checkpoint's copy of it."""
    try:
        return load_tensors(_own(run.info_path, run))
    except DamagedFile as error:
        if not run.identity() or (info := Checkpoints(run.checkpoints).for_use("last").get(INFO_KEY)) is None:
            raise
        run.warn(f"{error} The checkpoint's copy of it is used.")
        return info


def keep_info(run: RunFolder, info: dict[str, Any], run_id: str) -> None:
    """Write data.pt, unless it is there and whole."""
    try:
        whole(_own(run.info_path, run))
    except (DamagedFile, FileNotFoundError):
        set_aside(run.info_path)
        save_tensors(info, run.info_path, Identity(run_id))


class Checkpoints:
    """best.ckpt, the newest one, and previous.ckpt: the one that the newest replaced."""

    def __init__(self, folder: Path, newest: str = "last") -> None:
        self.folder, self.newest = folder, newest

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.ckpt"

    def save(self, checkpoint: Checkpoint, is_best: bool = False, identity: Identity | None = None) -> None:
        # best.ckpt comes first: once the newest says that this step is the best, it must be there.
        if is_best:
            save_tensors(checkpoint, self.path("best"), identity)
        if (newest := self.path(self.newest)).exists():
            with replacing(self.path("previous")) as partial:
                try:
                    os.link(newest, partial)
                except OSError:
                    shutil.copyfile(newest, partial)
        save_tensors(checkpoint, newest, identity)

    def load(self, name: str) -> Checkpoint:
        checkpoint = load_tensors(_own(self.path(name), RunFolder(self.folder.parent)))
        if not {"state_dict", "global_step", PROGRESS_KEY} <= checkpoint.keys():
            raise DamagedFile(f"{self.path(name)} is damaged, or is not from Lehr.")
        return checkpoint

    def latest(self) -> Checkpoint | None:
        """A run's checkpoint to resume from."""
        if (last := self._read_or_set_aside(self.newest, self.load)) is not None:
            return last
        others = filter(None, (self._read_or_set_aside(name, self.load) for name in ("previous", "best")))
        return max(others, key=lambda checkpoint: checkpoint["global_step"], default=None)

    def latest_path(self) -> Path | None:
        found = (self._read_or_set_aside(name, lambda n: whole(self.path(n))) for name in (self.newest, "previous"))
        return next(filter(None, found), None)

    def for_use(self, name: str) -> Checkpoint:
        """Load the checkpoint of this name or, with a warning, the next that is whole."""
        names = [other for other in dict.fromkeys((name, "last", "previous", "best")) if self.path(other).exists()]
        if not names:
            if step := RunFolder(self.folder.parent).read_record()["step"]:
                raise InputError(f"{self.folder.parent} reached step {step:,}, but its checkpoints have gone.")
            raise InputError(f"{self.folder.parent} has no checkpoint yet. Carry it on with `lehr resume`.")
        problem = "does not exist"
        for other in names:
            try:
                checkpoint = self.load(other)
            except DamagedFile as error:
                problem = _problem(error) if other == name else problem
                continue
            if other != name:
                log.warning("%s %s, so %s.ckpt is used.", self.path(name), problem, other)
            return checkpoint
        return self.load(names[0])

    def _read_or_set_aside(self, name: str, read: Callable[[str], T]) -> T | None:
        path = self.path(name)
        try:
            return read(name) if path.exists() else None
        except DamagedFile as error:
            aside = set_aside(path)
            log.warning("%s %s, and is now %s. Falling back to an earlier state.", path, _problem(error), aside.name)
            return None
