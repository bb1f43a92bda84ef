"""Checkpoints that a kill or a full disk cannot damage, and that load as data alone."""

import logging
import os
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from lehr.errors import InputError
from lehr.files.atomic import replacing, reporting_write_errors

log = logging.getLogger(__name__)

Checkpoint: TypeAlias = dict[str, Any]

PROGRESS_KEY = "lehr"
"""Where a checkpoint holds the run's `Progress`."""


class DamagedFile(InputError):
    pass


def save_tensors(content: dict[str, Any], path: Path) -> None:
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # how torch passes on a full disk
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def load_tensors(path: Path) -> dict[str, Any]:
    """A file of `torch.save` that holds a dictionary of tensors and plain values, and nothing that runs."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not look at the checksums
                raise ValueError
        content = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(content, dict):
            raise ValueError
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise DamagedFile(f"{path} is damaged, or holds more than tensors and plain values.") from error
    return content


class Checkpoints:
    """best.ckpt, last.ckpt, and previous.ckpt: the one that last.ckpt replaced."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.ckpt"

    def save(self, checkpoint: Checkpoint) -> None:
        # best.ckpt comes first: once last.ckpt says that this step is the best, it must be there.
        if checkpoint[PROGRESS_KEY]["best_step"] == checkpoint["global_step"]:
            save_tensors(checkpoint, self.path("best"))
        if self.path("last").exists():
            with replacing(self.path("previous")) as partial:
                try:
                    os.link(self.path("last"), partial)
                except OSError:
                    shutil.copyfile(self.path("last"), partial)
        save_tensors(checkpoint, self.path("last"))

    def load(self, name: str) -> Checkpoint:
        checkpoint = load_tensors(self.path(name))
        if not {"state_dict", "global_step", PROGRESS_KEY} <= checkpoint.keys():
            raise DamagedFile(f"{self.path(name)} is damaged, or is not from Lehr.")
        return checkpoint

    def latest(self) -> Checkpoint | None:
        """The one to resume from. A damaged file is moved aside, not deleted."""
        if (last := self._load_or_set_aside("last")) is not None:
            return last
        others = filter(None, map(self._load_or_set_aside, ("previous", "best")))
        return max(others, key=lambda checkpoint: checkpoint["global_step"], default=None)

    def for_use(self, name: str) -> Checkpoint:
        """The one asked for or, with a warning, the next that is whole."""
        names = [other for other in dict.fromkeys((name, "last", "previous", "best")) if self.path(other).exists()]
        if not names:
            raise InputError(f"{self.folder.parent} has no checkpoint yet. Carry it on with `lehr resume`.")
        for other in names:
            try:
                checkpoint = self.load(other)
            except DamagedFile:
                continue
            if other != name:
                problem = "is damaged" if name in names else "does not exist"
                log.warning("%s %s, so %s.ckpt is used.", self.path(name), problem, other)
            return checkpoint
        return self.load(names[0])

    def _load_or_set_aside(self, name: str) -> Checkpoint | None:
        path = self.path(name)
        try:
            return self.load(name) if path.exists() else None
        except DamagedFile:
            aside = path.with_name(f"{name}.{secrets.token_hex(2)}.damaged")
            with reporting_write_errors(aside):
                path.rename(aside)
            log.warning("%s is damaged, and is now %s. Falling back to an earlier state.", path, aside.name)
            return None


class RunCheckpointIO(CheckpointIO):
    """Lightning's way to `Checkpoints`. It loads the one checkpoint that it was given, so ranks need no shared disk."""

    def __init__(self, store: Checkpoints | None, start: Checkpoint | None) -> None:
        super().__init__()
        self.store, self.start = store, start

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        assert self.store is not None
        self.store.save(checkpoint)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Checkpoint:
        assert self.start is not None
        # Lightning's loop counters would make it skip or repeat a batch. Lehr computes all from the step.
        return {key: value for key, value in self.start.items() if key != "loops"}

    def remove_checkpoint(self, path: Any) -> None:
        raise NotImplementedError("a run's checkpoints are replaced, never removed")
