"""A group's logged values over the steps, pooled as its final metrics are."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lehr.reports.estimates import Summary, summarise
from lehr.reports.finding import Run
from lehr.reports.grouping import Group
from lehr.storage.folder import tested_names

_MOST_POINTS = 400

Logs = dict[str, list[tuple[Run, dict[int, float]]]]
"""For each name, the runs that logged it, with their values by step."""


@dataclass(frozen=True)
class Curve:
    steps: list[int]
    points: list[Summary]
    last_logged: int
    """The step that the longest run reached."""

    @property
    def means(self) -> list[float]:
        return [point.mean for point in self.points]

    def band(self, spread: str) -> tuple[list[float], list[float]] | None:
        """Its lower and upper edge."""
        if self.points[0].std is None:
            return None
        reaches = [(point.mean, point.spread(spread) or 0.0) for point in self.points]
        return [mean - reach for mean, reach in reaches], [mean + reach for mean, reach in reaches]


def read_logs(group: Group) -> Logs:
    """What a group's runs logged, less the test's metrics, which have no curve. What was not finite is NaN."""
    logs: Logs = defaultdict(list)
    for run in group.runs:
        own, skipped = defaultdict[str, dict[int, float]](dict), {"step", *tested_names(run.record)}
        for line in run.folder.read_history():
            for name, value in line.items():
                if name not in skipped and (value is None or type(value) in (int, float)):
                    own[name][line["step"]] = math.nan if value is None else value
        for name, values in own.items():
            logs[name].append((run, values))
    return dict(logs)


def pooled(logged: list[tuple[Run, dict[int, float]]], folds: int | None) -> Curve | None:
    """The mean curve over the steps that all the runs span. A mean of those that went on would be of the lucky ones.

    Folds of unequal size end their epochs at different steps, so each run is interpolated between its own.
    """
    first, last = max(min(values) for _, values in logged), min(max(values) for _, values in logged)
    if not (steps := sorted({step for _, values in logged for step in values if first <= step <= last})):
        return None
    steps = [*steps[: -1 : len(steps) // _MOST_POINTS + 1], steps[-1]]
    lines = [np.interp(steps, sorted(own), [own[step] for step in sorted(own)]).tolist() for _, own in logged]
    runs = [run for run, _ in logged]
    points = [summarise(list(zip(runs, column, strict=True)), folds) for column in zip(*lines, strict=True)]
    return Curve(steps, points, max(max(values) for _, values in logged))
