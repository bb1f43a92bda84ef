"""A run's folder, format 1. Its checkpoints say what the run is, and stand in for any file that is damaged."""

import hashlib
import json
import logging
import math
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from lehr import console
from lehr.credentials import hidden
from lehr.errors import DamagedFile, InputError
from lehr.files import locks
from lehr.files.atomic import remove_partial_files, reporting_write_errors, set_aside, write_atomically
from lehr.storage import configs
from lehr.storage.configs import FREE_KEYS, defining
from lehr.storage.identity import Identity, identity_of
from lehr.storage.metrics import read_metrics
from lehr.storage.records import (
    FORMAT,
    RECORD_KEYS,
    checked,
    new_id,
    new_record,
    read_versioned,
    tested_names,
    with_test_metrics,
)
from lehr.values import Config

# Released programs import some of these from here.
__all__ = [
    "FORMAT",
    "FREE_KEYS",
    "RunFolder",
    "defining",
    "fresh_path",
    "new_id",
    "new_record",
    "read_versioned",
    "tested_names",
    "with_test_metrics",
]

log = logging.getLogger(__name__)


def fresh_path(model_name: str, prefix: str = "") -> Path:
    """A new path of the form `runs/MODEL/TIME-ID`."""
    return Path("runs", model_name, f"{prefix}{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")


class RunFolder:
    """The files of one run: where they are, and how they are read, written and locked.

    Args:
        path: the folder, which need not exist yet.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.record_path = self.path / "run.json"
        self.info_path = self.path / "data.pt"
        self.metrics_path = self.path / "metrics.jsonl"
        self.log_path = self.path / "train.log"
        self.diff_path = self.path / "code.diff"
        self.checkpoints = self.path / "checkpoints"
        self.media = self.path / "media"
        self.lock_path = self.path / ".lock"
        self._checkpoint_paths = [self.checkpoints / f"{name}.ckpt" for name in ("last", "previous", "best")]

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        """An existing run, in a format that this version reads."""
        folder = cls(path)
        if not folder.path.exists():
            raise InputError(f"{path}: no such run folder.")
        if not (folder.holds_run or folder.record_path.is_file()):
            inner = max(folder.path.glob("*/run.json"), default=None) if folder.path.is_dir() else None
            hint = f" Did you mean {inner.parent}?" if inner else ""
            raise InputError(f"{path} is not a run's folder: it has no run.json.{hint}")
        folder.read_record()
        return folder

    @classmethod
    def fresh(cls, model_name: str) -> "RunFolder":
        """`runs/MODEL/TIME-ID`, made exclusively, so that runs that start together never share it."""
        while True:
            path = fresh_path(model_name)
            with reporting_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
            return cls(path)

    @property
    def first_stage(self) -> "RunFolder":
        """The folder of the run's first stage, such as a generator's VQ-VAE."""
        return RunFolder(self.path / "first_stage")

    @property
    def holds_run(self) -> bool:
        """Whether a run has been set up here.

        run.json is written last in setting up. A run that was damaged before it saved does not count, and starts again.
        """
        if any(path.is_file() for path in self._checkpoint_paths):
            return True
        if not self.record_path.is_file():
            return False
        try:
            record = self._record()[0]
        except InputError as error:
            return not isinstance(error, DamagedFile)
        try:
            configs.require_whole(self._config()[0], self.config_path)
        except InputError as error:
            return record["step"] > 0 or "command" not in record or not isinstance(error, DamagedFile)
        return True

    def refuse_if_foreign(self) -> None:
        """Refuse a folder with files that are not a run's. A scheduler's or a shell's log may lie there."""
        if (self.path / "sweep.json").exists():
            raise InputError(f"run_dir={self.path} holds a sweep. Choose another.")
        if self.holds_run:
            self.read_record()
            return
        if self.lock_path.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(entry.suffix not in (".out", ".err") for entry in self.path.iterdir()):
            raise InputError(f"run_dir={self.path} exists and is not a run's folder. Choose a new or empty one.")

    def require_last_step(self) -> None:
        """Refuse a run whose last checkpoint `lehr clean` has deleted, unless best.ckpt is of the same step."""
        record = self.read_record()
        step, best = record["step"], record.get("best_step")
        if record.get("cleaned") == step != best and not self._checkpoint_paths[0].exists():
            path = shlex.quote(str(self.path))
            raise InputError(
                f"`lehr clean` deleted this run's last checkpoint, of step {step}. Its best is of step {best}.\n"
                f"To train from the best weights: lehr rerun {path} init_from={path}\n"
                f"To train it again from the start, for longer: lehr rerun {path} trainer.max_steps=N"
            )

    def is_in_use(self) -> bool:
        """Whether another process holds the folder's lock."""
        try:
            with self.locked():
                return False
        except InputError:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the sole right to write to the folder. It is released however the process ends."""
        with reporting_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = locks.acquire(self.lock_path, 0.5)
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use: another process is running it.") from None
        try:
            with reporting_write_errors(self.path):
                for folder in (self.path, self.checkpoints, self.media):
                    remove_partial_files(folder)
            yield
        finally:
            lock.release()

    def identity(self) -> Identity | None:
        """Which run the newest checkpoint says this is, passing over any that was copied from another run."""
        found = [each for each in map(identity_of, self._checkpoint_paths) if each and each.record]
        ids = [each.id for each in found]
        if len(set(ids)) > 1:
            with suppress(InputError):
                ids += [read_versioned(self.record_path, RECORD_KEYS)["id"]] * 3
        return max(found, key=lambda each: ids.count(each.id), default=None)

    def read_record(self) -> dict[str, Any]:
        """The content of run.json or, with a warning, what stands in for a damaged one."""
        record, fault = self._record()
        if fault:
            self.warn(f"{fault} It is rebuilt from the run's other files, without test results until it is resumed.")
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        record = record | {key: hidden(record[key]) for key in ("error", "command") if key in record}
        write_atomically(self.record_path, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def read_config(self) -> Config:
        """The content of config.yaml or, with a warning, the checkpoint's copy of it."""
        config, fault = self._config()
        if fault:
            self.warn(f"{fault} The checkpoint's own config is used.")
        return config

    def read_own_config(self) -> Config:
        """The config of a run that Lehr trained, and can therefore make again."""
        if "command" not in (record := self.read_record()):
            raise InputError(f"{self.path} was written by FolderLogger, which keeps metrics and no model.")
        try:
            return configs.require_whole(self.read_config(), self.config_path)
        except DamagedFile as error:
            raise DamagedFile(
                f"{error} No checkpoint of this run holds its config.\n"
                f"To write it again, repeat the command that started the run: {' '.join(map(str, record['command']))}"
            ) from error

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_path, configs.as_text(config))

    def read_history(self, lines: int | None = None, step: float = math.inf) -> list[dict[str, Any]]:
        """The log, which should have at least `lines` up to `step`; by default, as many as run.json says."""
        history, lines = read_metrics(self.metrics_path), self._record()[0].get("lines") if lines is None else lines
        if isinstance(lines, int) and (lost := lines - sum(line["step"] <= step for line in history)) > 0:
            self.warn(f"{self.metrics_path} has lost {lost} of its {lines} lines, which stay missing.")
        return history

    def repair(self) -> None:
        """Write what stands in for a damaged run.json or config.yaml. Call it with the folder locked."""
        (record, record_fault), (config, config_fault) = self._record(), self._config()
        if record_fault:
            set_aside(self.record_path)
            self.write_record(record)
        if config_fault:
            set_aside(self.config_path)
            self.write_config(config)

    def warn(self, message: str) -> None:
        """Log a warning once, though a command reads a file many times, and by more than one path."""
        console.warn_once(log, message, message.replace(f"{self.path}{os.sep}", f"{self.path.absolute()}{os.sep}", 1))

    def _record(self) -> tuple[dict[str, Any], str | None]:
        """The record, with the fault of run.json if something else had to stand in for it."""
        identity = self.identity()
        try:
            record = read_versioned(self.record_path, RECORD_KEYS)
            if identity and identity.id != record["id"]:
                raise DamagedFile(f"{self.record_path} is from another run than the checkpoints.")
            saved = identity and identity.record
            if saved and record["status"] == "finished" and record["step"] < saved["step"]:
                raise DamagedFile(f"{self.record_path} is older than the checkpoints.")
        except DamagedFile as fault:
            stored = checked(identity.record, RECORD_KEYS, self.record_path) if identity else self._guessed(fault)
            return stored | {"status": "pruned" if stored.get("stop_reason") == "pruned" else "interrupted"}, str(fault)
        return record, None

    def _guessed(self, fault: DamagedFile) -> dict[str, Any]:
        """The record of a run that has no checkpoint yet, or only those of the first release."""
        try:
            configs.require_whole(self._config()[0], self.config_path)
        except DamagedFile:
            raise DamagedFile(f"{fault} Nothing else in {self.path} says which of Lehr's runs this is.") from fault
        names = (path.name.rpartition("-")[2] for path in self.path.glob("wandb/*run-*-" + "[0-9a-f]" * 12))
        run_id = next(names, hashlib.sha256(self.config_path.read_bytes()).hexdigest()[:12])
        record = new_record({"train": None} if self.info_path.exists() else {}, run_id)
        step = max((line["step"] for line in read_metrics(self.metrics_path)), default=0)
        return record | {"format": FORMAT, "command": [], "step": step}

    def _config(self) -> tuple[Config, str | None]:
        identity = self.identity()
        try:
            text = self._config_text()
            if identity and text != identity.config.encode():
                for change in configs.renamed_classes(identity.config, text, self.config_path):
                    self.warn(f"{self.config_path} has {change}, which must be the same class by another name.")
            return configs.parsed(text, self.config_path), None
        except DamagedFile as fault:
            if identity is None:
                raise
            return configs.parsed(identity.config.encode(), self.checkpoints), str(fault)

    def _config_text(self) -> bytes:
        try:
            return self.config_path.read_bytes()
        except FileNotFoundError as error:
            raise DamagedFile(f"{self.config_path} is missing.") from error
        except OSError as error:
            raise InputError(f"cannot read {self.config_path}: {error.strerror}.") from error
