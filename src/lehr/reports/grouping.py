"""Runs that differ only by seed and fold, as groups; and groups on the same data, as a ranked comparison."""

import hashlib
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lehr.config.resolving import scheduled_key
from lehr.reports.estimates import Difference, Scores, Summary, difference, summarise
from lehr.reports.finding import Run
from lehr.storage.configs import LIMIT_KEYS, defining

_LEFT_OUT_UNLESS_USED = ("init_from", "init_except", "freeze", "optimizer.groups", "rescheduled_at")


@dataclass(frozen=True)
class Group:
    """Runs that differ only by seed and fold: one row of a table."""

    settings: dict[str, Any]
    runs: list[Run]
    folds: int | None = None
    """K, if its comparison spans several folds of a cross-validation."""

    @cached_property
    def scores(self) -> dict[str, Scores]:
        found = defaultdict(list)
        for run in self.runs:
            for name, value in run.metrics.items():
                found[name].append((run, value))
        return dict(found)

    @cached_property
    def metrics(self) -> dict[str, Summary]:
        return {name: summarise(found, self.folds) for name, found in self.scores.items()}

    @property
    def own_folds(self) -> set[int]:
        return {run.fold for run in self.runs if run.fold is not None}

    @property
    def best_run(self) -> Run | None:
        """The run that is best on validation. There is none among folds, whose scores are of different examples."""
        monitor = self.runs[0].config["monitor"]
        if self.folds or not (scores := self.scores.get(monitor["metric"])):
            return None
        return (min if monitor["mode"] == "min" else max)(scores, key=lambda score: score[1])[0]

    def against(self, other: "Group", metric: str) -> Difference | None:
        return difference(self.scores.get(metric, []), other.scores.get(metric, []), self.folds)


@dataclass(frozen=True)
class Comparison:
    """Groups with the same data, monitored metric and judge, the best on validation first."""

    fingerprint: str
    """Of the data; for several folds, a digest of theirs."""
    monitor: str
    groups: list[Group]
    has_changed_data: bool = False
    """Whether other runs had other examples as the same fold of this data."""

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def folds(self) -> int | None:
        return self.groups[0].folds

    @cached_property
    def keys(self) -> list[str]:
        """The keys that vary, less those that only follow another: a schedule's base, or a replaced class's own."""
        everyone = [group.settings for group in self.groups]
        shared = [key for key in everyone[0] if all(key in settings for settings in everyone)]
        every_key = dict.fromkeys(key for settings in everyone for key in settings)
        columns = {key: [settings.get(key) for settings in everyone] for key in every_key}
        varying = [key for key, column in columns.items() if any(value != column[0] for value in column)]
        shared += [key for key in varying if key.endswith("_target_") or key in _LEFT_OUT_UNLESS_USED]
        chosen = [key for key in varying if key in shared and not _follows(key, columns)]
        for key in varying:  # add what it takes to tell all rows apart
            if _distinct_rows([*chosen, key], columns) > _distinct_rows(chosen, columns):
                chosen.append(key)
        return chosen

    @property
    def title(self) -> str:
        run = self.groups[0].runs[0]
        names = dict.fromkeys(str(group.settings.get("name")) for group in self.groups)
        data = run.data
        source = data.get("name") or data.get("path") or str(data.get("_target_", "")).rpartition(".")[2]
        source = source or run.record["data"].get("source") or "its own data"
        part = f", {run.folds} folds" if self.folds else f", fold {run.fold} of {run.folds}" if run.folds else ""
        part += f", judged by {run.judge}" if run.judge else ""
        return f"{', '.join(names)} on {' '.join(str(word) for word in (source, data.get('scene')) if word)}{part}"


def compare(runs: list[Run]) -> list[Comparison]:
    found: dict[tuple[Any, ...], list[Run]] = defaultdict(list)
    sources, changed = _sources(runs)
    for run in runs:
        monitor = run.config["monitor"]
        found[sources[run.fingerprint], run.folds, monitor["metric"], monitor["mode"], run.judge].append(run)
    return [_comparison(together, together[0].fingerprint in changed) for together in found.values()]


def _comparison(runs: list[Run], has_changed_data: bool) -> Comparison:
    folds = runs[0].folds if len({run.fold for run in runs}) > 1 else None
    groups: dict[str, Group] = {}
    parents: dict[str, str] = {}
    for run in runs:
        repeating = ("seed", "data.fold", "first_stage.data.fold") if run.folds else ("seed",)
        settings = {key: value for key, value in defining(run.config).items() if key not in repeating}
        settings |= _origin(run, parents)
        name = json.dumps(settings, sort_keys=True, default=str)
        groups.setdefault(name, Group(settings, [], folds)).runs.append(run)
    monitor = runs[0].config["monitor"]
    metric, sign = monitor["metric"], 1 if monitor["mode"] == "min" else -1
    ranked = sorted(groups.values(), key=lambda g: sign * g.metrics[metric].mean if metric in g.metrics else math.inf)
    marks = sorted({run.fingerprint for run in runs})
    mark = hashlib.sha256(" ".join(marks).encode()).hexdigest()[:16] if marks[1:] else marks[0]
    return Comparison(mark, metric, ranked, has_changed_data)


def _origin(run: Run, parents: dict[str, str]) -> dict[str, Any]:
    """What the config does not tell: which weights the run began with, and where its schedules were changed.

    `parents` has a label for each parent so far. Parents of one setting, each of its child's own fold, count as one.
    """
    origin: dict[str, Any] = {}
    if isinstance(parent := run.record.get("parent"), dict):
        is_of_its_fold = run.folds and parent.get("fold") == {"folds": run.folds, "fold": run.fold}
        mark, path = str(parent.get("setting" if is_of_its_fold else "fingerprint")), str(parent.get("path"))
        label = f"{path} and its other folds" if is_of_its_fold else path
        origin["init_from"] = parents.setdefault(mark, f"{label} ({mark[:6]})" if label in parents.values() else label)
    changes = run.record.get("changes") or ()
    steps = [change["step"] for change in changes if change["keys"].keys() - set(LIMIT_KEYS)]
    return origin | ({"rescheduled_at": steps} if steps else {})


def _sources(runs: list[Run]) -> tuple[dict[str, str], set[str]]:
    """For each fingerprint, one that stands for all folds of its data; and those of data that has changed.

    Folds are of the same data if their `data` sections differ only in `fold`. That is refuted if one fold then has two
    fingerprints, and since nothing says which goes with the other folds, none is pooled.
    """
    by_section, by_fingerprint = defaultdict(set), defaultdict(set)
    for run in (run for run in runs if run.folds):
        section = {key: value for key, value in run.data.items() if key not in ("fold", "num_workers")}
        by_section[json.dumps(section, sort_keys=True, default=str)].add(run.fingerprint)
        by_fingerprint[run.fingerprint].add((run.folds, run.fold))
    linked: list[set[str]] = []
    for marks in by_section.values():
        linked = [other for other in linked if not other & marks] + [marks.union(*(o for o in linked if o & marks))]
    sources, changed = {run.fingerprint: run.fingerprint for run in runs}, set()
    for marks in linked:
        folds = [fold for mark in marks for fold in by_fingerprint[mark]]
        if len(set(folds)) < len(folds):
            changed |= marks
        else:
            sources |= dict.fromkeys(marks, min(marks))
    return sources, changed


def _follows(key: str, columns: dict[str, list[Any]]) -> bool:
    """Whether a schedule's key is always the same multiple of the number that it governs, or of the run's length."""
    if not key.startswith("schedules.") or key.count(".") < 2:
        return False
    bases = columns.get(
        "trainer.max_steps" if key.endswith(".total_steps") else scheduled_key(key.split(".")[1], columns)
    )
    pairs = list(zip(columns[key], bases or (), strict=False))
    if not pairs or not all(type(number) in (int, float) for pair in pairs for number in pair):
        return False
    value, base = max(pairs, key=lambda pair: abs(pair[1]))
    return base != 0 and all(math.isclose(other * base, value * other_base) for other, other_base in pairs)


def _distinct_rows(keys: list[str], columns: dict[str, list[Any]]) -> int:
    return len({repr(row) for row in zip(*(columns[key] for key in keys), strict=True)}) or 1
