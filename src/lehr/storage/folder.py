"""A run's folder, format 1. docs/runs.md describes each file."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import yaml

from lehr.credentials import hidden
from lehr.errors import InputError
from lehr.files.atomic import remove_partial_files, reporting_write_errors, write_atomically
from lehr.released import NEWER_KEYS
from lehr.values import Config, flatten, is_under

FORMAT = 1

FREE_KEYS = (
    *("run_dir", "logger", "callbacks.progress", "data.path", "data.num_workers"),
    *("trainer.checkpoint_minutes", "trainer.threads", "trainer.accelerator", "trainer.deterministic"),
    *("trainer.profile", "trainer.detect_anomaly", "trainer.profiler", "trainer.default_root_dir"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary"),
    *("project", "hydra", "deleted"),
)
"""Keys that say where and how a run is carried out, not which run it is."""

_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RECORD_KEYS = {"status": str, "step": int, "id": str, "metrics": dict, "data": dict, "timing": dict}


def defining(config: Config) -> dict[str, Any]:
    """The keys that say which run a config is, flattened."""
    kept = {key: value for key, value in flatten(config).items() if not is_under(key, FREE_KEYS)}
    return {key: value for key, value in kept.items() if value is not None or key not in NEWER_KEYS}


def read_versioned(path: Path, required: dict[str, type]) -> dict[str, Any]:
    """A JSON record in a format that this version reads."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error
    version = record.get("format") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path.parent} has format {version}, newer than this Lehr's {FORMAT}. Upgrade Lehr.")
    if version != FORMAT or not all(isinstance(record.get(key), kind) for key, kind in required.items()):
        raise InputError(f"{path} is damaged, or is not from Lehr.")
    return record


def new_id() -> str:
    return secrets.token_hex(6)


def new_record(data: dict[str, Any], run_id: str | None = None) -> dict[str, Any]:
    return {
        "status": "running",
        "step": 0,
        "id": run_id or new_id(),
        "metrics": {},
        "data": data,
        "timing": {"train_seconds": 0.0},
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def tested_names(record: dict[str, Any]) -> list[str]:
    """Which of a record's metrics are from the test. A plain module may give them any name."""
    listed = record.get("tested")
    return [
        name for name in record["metrics"] if name.startswith("test/") or (isinstance(listed, list) and name in listed)
    ]


def with_test_metrics(record: dict[str, Any], tested: dict[str, float]) -> dict[str, Any]:
    """A record's fields after a test. A name that validation has too gets "test/" before it."""
    earlier = {name: value for name, value in record["metrics"].items() if name not in tested_names(record)}
    named = {f"test/{name}" if name in earlier else name: value for name, value in tested.items()}
    return {"metrics": earlier | named, "tested": list(named)}


def fresh_path(model_name: str, prefix: str = "") -> Path:
    return Path("runs", model_name, f"{prefix}{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.record_path = self.path / "run.json"
        self.info_path = self.path / "data.pt"
        self.metrics_path = self.path / "metrics.jsonl"
        self.log_path = self.path / "train.log"
        self.checkpoints = self.path / "checkpoints"
        self.media = self.path / "media"
        self.lock_path = self.path / ".lock"

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        """An existing run, in a format that this version reads."""
        folder = cls(path)
        if not folder.path.exists():
            raise InputError(f"{path}: no such run folder.")
        if not folder.holds_run:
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
        return RunFolder(self.path / "first_stage")

    @property
    def holds_run(self) -> bool:
        """run.json is written last when a run is set up, so the other files are there whenever it is."""
        return self.record_path.is_file()

    def refuse_if_foreign(self) -> None:
        """Never write among files that are not a run's. A scheduler's or a shell's log may lie there."""
        if (self.path / "sweep.json").exists():
            raise InputError(f"run_dir={self.path} holds a sweep. Choose another.")
        if self.holds_run or self.lock_path.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(entry.suffix not in (".out", ".err") for entry in self.path.iterdir()):
            raise InputError(f"run_dir={self.path} exists and is not a run's folder. Choose a new or empty one.")

    def is_in_use(self) -> bool:
        try:
            with self.locked():
                return False
        except InputError:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The sole right to write. The system releases it however the process ends."""
        lock = filelock.FileLock(self.lock_path)
        with reporting_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0.5)
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use: another process is running it.") from None
        try:
            with reporting_write_errors(self.path):
                for folder in (self.path, self.checkpoints, self.media):
                    remove_partial_files(folder)
            yield
        finally:
            lock.release()

    def read_record(self) -> dict[str, Any]:
        return read_versioned(self.record_path, _RECORD_KEYS)

    def write_record(self, record: dict[str, Any]) -> None:
        record = record | {key: hidden(record[key]) for key in ("error", "command") if key in record}
        write_atomically(self.record_path, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def read_config(self) -> Config:
        """Plain values alone: a stored config is data, and must not read the environment."""
        try:
            config = yaml.load(text := self.config_path.read_bytes(), _SAFE_LOADER)
        except (OSError, yaml.YAMLError) as error:
            raise InputError(f"cannot read {self.config_path}: {error}") from error
        if not isinstance(config, dict):
            raise InputError(f"{self.config_path} is not a config.")
        if b"*" in text and any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, _SAFE_LOADER)):
            raise InputError(f"{self.config_path} holds a YAML alias, which a stored config may not.")
        for key, value in flatten(config).items():
            if "${" in str(value):
                raise InputError(f"{self.config_path}: {key} holds an interpolation, which a stored config may not.")
        return config

    def read_own_config(self) -> Config:
        """The config of a run that Lehr trained, and can therefore make again."""
        if "command" not in self.read_record():
            raise InputError(f"{self.path} was written by FolderLogger, which keeps metrics and no model.")
        return self.read_config()

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
