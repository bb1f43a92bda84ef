"""The runs under some paths, as they stand now. Looking writes nothing, and waits for no lock."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lehr.errors import InputError
from lehr.files import locks
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import read_metrics
from lehr.values import Config

STATUSES = ("running", "finished", "interrupted", "killed", "failed", "pruned", "unfinished", "unreadable")


@dataclass(frozen=True)
class Listed:
    path: Path
    status: str
    note: str = ""
    step: int | None = None
    config: Config = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def metrics(self) -> dict[str, float]:
        found = self.record.get("metrics", {})
        return {name: value for name, value in found.items() if type(value) in (int, float) and math.isfinite(value)}

    @property
    def monitor(self) -> tuple[str | None, str | None]:
        """The metric that judges the run, and its mode. A validation loss is the one whose direction is known."""
        monitor = self.record.get("monitor") or self.config.get("monitor")
        if isinstance(monitor, dict) and isinstance(monitor.get("metric"), str):
            return monitor["metric"], monitor.get("mode")
        return next(((name, "min") for name in self.metrics if name.startswith("val") and "loss" in name), (None, None))

    @property
    def started(self) -> datetime | None:
        with suppress(KeyError, TypeError, ValueError):
            return datetime.fromisoformat(self.record["started"]).astimezone(UTC)
        return None


def walk(paths: Sequence[Path], follow_links: bool = True) -> Iterator[tuple[Path, bool]]:
    """Each run's and each sweep's folder once, with whether it is a sweep's. A first stage is part of its run."""
    visited = set()
    for path in (path.expanduser() for path in paths):
        if not path.is_dir():
            raise InputError(f"{path}: no such folder.")
        for parent, children, files in os.walk(path, followlinks=follow_links):
            if (real := os.path.realpath(parent)) in visited:
                children.clear()
            elif "run.json" in files or {"config.yaml", "metrics.jsonl"} <= set(files) or RunFolder(parent).identity():
                children.clear()
                yield Path(parent), False
            else:
                children[:] = sorted(name for name in children if name[0] != "." and name != "wandb")
                if "sweep.json" in files:
                    yield Path(parent), True
            visited.add(real)


def list_runs(paths: Sequence[Path]) -> list[Listed]:
    return [run for path, is_sweep in walk(paths) for run in (never_started(path) if is_sweep else [look_at(path)])]


def look_at(path: Path) -> Listed:
    folder = RunFolder(path)
    try:
        record = folder.read_record()
        status, note, step = record["status"], str(record.get("error") or record.get("stop_reason") or ""), None
        if status == "running":
            if "command" not in record:
                status, note = "unfinished", "FolderLogger cannot tell whether it is still running"
            elif not locks.is_held(folder.lock_path):
                if folder.read_record() != record:  # it ended while we looked
                    return look_at(path)
                status = "killed"
            if status != "killed":  # run.json has the step of the latest checkpoint
                step = max((line["step"] for line in read_metrics(folder.metrics_path)), default=None)
        if status != "finished" and not (note or step or record["step"]) and folder.first_stage.record_path.exists():
            note = "in its first stage"
        config = folder.read_config() if "command" in record or folder.config_path.exists() else {}
    except (InputError, OSError) as error:
        return Listed(path, "unreadable", str(error).partition("\n")[0])
    note = "" if note == status else note.partition("\n")[0]
    return Listed(path, status, note, max(step or 0, record["step"]), config, record)


def never_started(sweep: Path) -> list[Listed]:
    """The jobs that failed before they had a folder."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        errors = json.loads((sweep / "sweep.json").read_bytes())["errors"].items()
        return [
            Listed(sweep / name, "failed", error.partition("\n")[0])
            for name, error in errors
            if not (sweep / name / "run.json").exists()
        ]
    return []
