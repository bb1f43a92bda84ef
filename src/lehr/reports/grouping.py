"""Runs that differ only by seed, as groups; and groups on the same data, as a ranked comparison."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scipy.special import stdtr, stdtrit

from lehr.config.resolving import scheduled_key
from lehr.reports.finding import Run
from lehr.storage.folder import defining


@dataclass(frozen=True)
class Summary:
    """`std` is the sample deviation, and `ci95` Student's interval for the mean. One run gives neither."""

    n: int
    mean: float
    std: float | None
    ci95: tuple[float, float] | None

    @classmethod
    def of(cls, values: list[float]) -> "Summary":
        count, mean = len(values), statistics.fmean(values)
        if count < 2:
            return cls(count, mean, None, None)
        deviation = math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (count - 1))
        reach = float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
        return cls(count, mean, deviation, (mean - reach, mean + reach))

    def p_value(self, other: "Summary") -> float | None:
        """Of Welch's two-sided test that the means are equal."""
        if self.std is None or other.std is None:
            return None
        mine, theirs = self.std**2 / self.n, other.std**2 / other.n
        if mine + theirs < 1e-100:
            return float(self.mean == other.mean)
        freedom = (mine + theirs) ** 2 / (mine**2 / (self.n - 1) + theirs**2 / (other.n - 1))
        return 2 * float(stdtr(freedom, -abs(self.mean - other.mean) / math.sqrt(mine + theirs)))


@dataclass(frozen=True)
class Group:
    settings: dict[str, Any]
    runs: list[Run]

    @cached_property
    def metrics(self) -> dict[str, Summary]:
        values = defaultdict(list)
        for run in self.runs:
            for name, value in run.metrics.items():
                values[name].append(value)
        return {name: Summary.of(found) for name, found in values.items()}

    @property
    def seeds(self) -> list[str]:
        return [str(run.config.get("seed")) for run in self.runs]


@dataclass(frozen=True)
class Comparison:
    """Groups with one data fingerprint and one monitored metric, the best on validation first."""

    fingerprint: str
    monitor: str
    groups: list[Group]

    @cached_property
    def keys(self) -> list[str]:
        """The keys that vary, less those that only follow another: a schedule's base, or a replaced class's own."""
        everyone = [group.settings for group in self.groups]
        shared = [key for key in everyone[0] if all(key in settings for settings in everyone)]
        every_key = dict.fromkeys(key for settings in everyone for key in settings)
        columns = {key: [settings.get(key) for settings in everyone] for key in every_key}
        varying = [key for key, column in columns.items() if any(value != column[0] for value in column)]
        chosen = [key for key in varying if (key in shared or key.endswith("_target_")) and not _follows(key, columns)]
        for key in varying:  # add what it takes to tell all rows apart
            if _distinct_rows([*chosen, key], columns) > _distinct_rows(chosen, columns):
                chosen.append(key)
        return chosen

    @property
    def title(self) -> str:
        run = self.groups[0].runs[0]
        names = dict.fromkeys(str(group.settings.get("name")) for group in self.groups)
        data = run.config["data"] if isinstance(run.config.get("data"), dict) else {}
        source = data.get("name") or data.get("path") or str(data.get("_target_", "")).rpartition(".")[2]
        source = source or run.record["data"].get("source") or "its own data"
        return f"{', '.join(names)} on {' '.join(str(part) for part in (source, data.get('scene')) if part)}"

    def notes(self) -> list[str]:
        notes = ["Some groups hold the same seed twice, so their intervals are too narrow."]
        notes *= any(len(set(group.seeds)) < len(group.seeds) for group in self.groups)
        best = [group.metrics[self.monitor] for group in self.groups[:2] if self.monitor in group.metrics]
        if len(best) < 2:
            return notes
        if (p := best[0].p_value(best[1])) is None:
            return [*notes, "The best group cannot be told from the next: that takes two seeds or more of each."]
        verdict = "is ahead of" if p < 0.05 else "cannot be told from"
        return [*notes, f"On {self.monitor}, the best group {verdict} the next (Welch's test, p = {p:.2g})."]


def compare(runs: list[Run]) -> list[Comparison]:
    found: dict[tuple[str, str, str], dict[str, Group]] = defaultdict(dict)
    for run in runs:
        settings = {key: value for key, value in defining(run.config).items() if key != "seed"}
        monitor = run.config["monitor"]
        groups = found[str(run.record["data"].get("fingerprint")), monitor["metric"], monitor["mode"]]
        groups.setdefault(json.dumps(settings, sort_keys=True, default=str), Group(settings, [])).runs.append(run)

    def ranked(groups: list[Group], metric: str, sign: int) -> list[Group]:
        return sorted(
            groups, key=lambda group: sign * group.metrics[metric].mean if metric in group.metrics else math.inf
        )

    return [
        Comparison(fingerprint, metric, ranked(list(groups.values()), metric, 1 if mode == "min" else -1))
        for (fingerprint, metric, mode), groups in found.items()
    ]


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
