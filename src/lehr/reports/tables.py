"""A report's figures in full: rows for a terminal or a page, JSON, and CSV."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lehr.files.spreadsheets import to_csv
from lehr.reports.estimates import Summary
from lehr.reports.finding import Apart
from lehr.reports.grouping import Comparison, Group
from lehr.reports.naming import folders_of, key_name, value_text


def number(value: float) -> str:
    return f"{value:.4f}" if abs(value) < 100 else f"{value:.1f}"


def mean_and_deviation(summary: Summary | None) -> str:
    if summary is None:
        return ""
    return number(summary.mean) + (f" ± {number(summary.std)}" if summary.std is not None else "")


def rows(comparison: Comparison, names: Sequence[str]) -> list[list[str]]:
    """A header and a row for each group. The first two metrics also get their 95% interval."""
    groups = comparison.groups
    columns = [[key_name(key), *(value_text(key, group) for group in groups)] for key in comparison.keys]
    columns.append(["n", *(str(len(group.runs)) for group in groups)])
    if comparison.folds:
        columns.append(["folds", *(str(len(group.own_folds)) for group in groups)])
    for place, name in enumerate(names):
        summaries = [group.metrics.get(name) for group in groups]
        columns.append([name, *map(mean_and_deviation, summaries)])
        if place < 2 and any(intervals := [_interval(summary.ci95 if summary else None) for summary in summaries]):
            columns.append(["95% interval", *intervals])
    columns.append(["folders", *map(folders_of, groups)])
    return list(map(list, zip(*columns, strict=True)))


def difference_rows(comparison: Comparison, names: Sequence[str]) -> list[list[str]]:
    """Each other group less the best, on the first two metrics. There are no rows if nothing can be tested."""
    best, *others = comparison.groups
    table = [[*map(key_name, comparison.keys), "metric", "difference", "95% interval", "p", "pairs"]]
    for group, name in ((group, name) for group in others for name in names[:2]):
        if found := group.against(best, name):
            figures = [number(found.mean), _interval(found.ci95), f"{found.p:.2g}", str(found.n or "none")]
            table.append([*(value_text(key, group) for key in comparison.keys), name, *figures])
    return table if table[1:] else []


def _interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(number, ends or ()))


def apart_lines(apart: list[Apart]) -> list[str]:
    return [f"{run.status}: {run.path} ({run.reason})" for run in sorted(apart, key=lambda run: (run.status, run.path))]


def as_json(comparisons: list[Comparison], only: Sequence[str] = ()) -> list[dict[str, Any]]:
    def entry(comparison: Comparison, group: Group) -> dict[str, Any]:
        best, names = comparison.groups[0], [name for name in only or group.metrics if name in group.metrics]
        differences = {name: group.against(best, name) for name in names if group is not best}
        return {
            "name": group.settings.get("name"),
            "data": comparison.fingerprint,
            "config": {key: group.settings.get(key) for key in comparison.keys},
            "n": len(group.runs),
            "seeds": [run.config.get("seed") for run in group.runs],
            "folds": [run.fold for run in group.runs],
            "runs": [str(run.folder.path) for run in group.runs],
            "best_run": group.best_run and str(group.best_run.folder.path),
            "metrics": {name: asdict(group.metrics[name]) for name in names},
            "against_best": {
                name: asdict(found) | {"unmatched": list(map(str, found.unmatched))}
                for name, found in differences.items()
                if found
            },
        }

    return [entry(comparison, group) for comparison in comparisons for group in comparison.groups]


def flat_rows(comparisons: list[Comparison], only: Sequence[str] = (), as_text: bool = True) -> list[list[Any]]:
    """A header, and a row for each group of every comparison. Without `as_text`, settings keep their types."""
    keys = list(dict.fromkeys(key for comparison in comparisons for key in comparison.keys))
    logged = dict.fromkeys(name for c in comparisons for group in c.groups for name in group.metrics)
    names = [name for name in only or logged if name in logged]
    figures = [f"{name} {part}" for name in names for part in ("mean", "std", "low", "high")]
    table: list[list[Any]] = [["comparison", "fingerprint", *map(key_name, keys), "n", *figures, "runs"]]
    for comparison in comparisons:
        for group in comparison.groups:
            values = [value_text(key, group) if as_text else group.settings.get(key) for key in keys]
            row: list[Any] = [comparison.title, comparison.fingerprint, *values, len(group.runs)]
            for summary in map(group.metrics.get, names):
                row += [summary.mean, summary.std, *(summary.ci95 or (None, None))] if summary else [None] * 4
            table.append([*row, folders_of(group) if as_text else [str(run.folder.path) for run in group.runs]])
    return table


def as_csv(comparisons: list[Comparison], only: Sequence[str] = ()) -> str:
    return to_csv(flat_rows(comparisons, only))
