"""Finding the runs under some paths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lehr.config import Config
from lehr.errors import InputError
from lehr.storage.folder import RunFolder
from lehr.storage.listing import look_at, never_started, walk
from lehr.values import flatten


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    config: Config
    record: dict[str, Any]

    @property
    def metrics(self) -> dict[str, float]:
        return {k: v for k, v in self.record["metrics"].items() if type(v) in (int, float) and math.isfinite(v)}

    @property
    def seed(self) -> int | None:
        return seed if type(seed := self.config.get("seed")) is int else None

    @property
    def folds(self) -> int | None:
        """K, if this run is one fold of a K-fold cross-validation."""
        folds, fold = self.data.get("folds"), self.data.get("fold")
        return folds if type(folds) is int and type(fold) is int and folds > 1 else None

    @property
    def fold(self) -> int | None:
        return self.data["fold"] if self.folds else None

    @property
    def data(self) -> Config:
        return data if isinstance(data := self.config.get("data"), dict) else {}

    @property
    def judge(self) -> str | None:
        """The network and the numbers of images behind its feature distances, which compare only if these agree."""
        counts = [f"{count:,.0f}" for name, count in sorted(self.metrics.items()) if name.endswith("/feature_samples")]
        if not counts:
            return None
        name, _, version = str(flatten(self.config).get("model.judge")).rpartition("@")
        return f"{name}@{version[:7]} on {' and '.join(counts)} images"

    @property
    def fingerprint(self) -> str:
        return str(self.record["data"].get("fingerprint"))


@dataclass(frozen=True)
class Apart:
    """A run that has no result, with its status as `lehr runs` gives it."""

    path: Path
    status: str
    reason: str


def find_runs(paths: Sequence[Path | str]) -> tuple[list[Run], list[Apart]]:
    """The finished runs, and the others."""
    folders: list[Path] = []
    apart: list[Apart] = []
    for path, is_sweep in walk(list(map(Path, paths))):
        if is_sweep:
            apart += [Apart(job.path, job.status, job.note) for job in never_started(path)]
        else:
            folders.append(path)
    finished = []
    for path in folders:
        try:
            run = _read(RunFolder(path))
        except InputError as error:
            apart.append(Apart(path, "unreadable", str(error).splitlines()[0]))
            continue
        if run.record["status"] == "finished":
            finished.append(run)
        else:
            reason = str(run.record.get("error") or f"at step {run.record['step']}")
            status = look_at(path).status if run.record["status"] == "running" else run.record["status"]
            apart.append(Apart(path, status, reason.splitlines()[0]))
    if not finished and not apart:
        raise InputError(f"there are no runs in {', '.join(map(str, paths))}.")
    return finished, apart


def _read(folder: RunFolder) -> Run:
    run = Run(folder, folder.read_config(), folder.read_record())
    monitor = run.config["monitor"] = run.record.get("monitor") or run.config.get("monitor")
    if not (isinstance(monitor, dict) and monitor.get("mode") in ("min", "max")):
        raise InputError(f"{folder.config_path} has no monitor.")
    if not isinstance(monitor.get("metric"), str):  # a validation loss is the one metric whose direction is known
        losses = (name for name in run.metrics if name.startswith("val") and "loss" in name)
        monitor |= {"metric": next(losses, ""), "mode": "min"}
    return run
