"""Means, intervals and tests over seeds and folds. docs/reports.md gives the method in words."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy.special import stdtr, stdtrit

from lehr.reports.finding import Run

Scores = Sequence[tuple[Run, float]]


@dataclass(frozen=True)
class Summary:
    """The mean of `n` runs or folds, their sample deviation, and the mean's 95% interval. The last two need n > 1."""

    n: int
    mean: float
    std: float | None
    ci95: tuple[float, float] | None

    @classmethod
    def of(cls, values: Sequence[float], folds: int | None = None) -> "Summary":
        """`folds` is K, if the values are from some folds of a K-fold cross-validation."""
        count, mean = len(values), statistics.fmean(values)
        if count < 2:
            return cls(count, mean, None, None)
        deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(count - 1)
        return cls(count, mean, deviation, _interval(mean, _standard_error(deviation, count, folds), count - 1))

    def spread(self, kind: str) -> float | None:
        """The deviation for "std", and half the interval's width for "ci95"."""
        return self.std if kind == "std" or self.ci95 is None else self.ci95[1] - self.mean


@dataclass(frozen=True)
class Difference:
    """One group's mean less another's, with a two-sided test. `n` counts the pairs, and is None for Welch's test."""

    n: int | None
    mean: float
    ci95: tuple[float, float]
    p: float
    test: str
    unmatched: list[Path]


def summarise(scores: Scores, folds: int | None) -> Summary:
    """Seeds of one fold see the same examples, so each fold counts once, with its mean."""
    if folds is None:
        return Summary.of([value for _, value in scores])
    return Summary.of([_mean(found) for found in _by(scores, "fold").values()], folds)


def difference(mine: Scores, theirs: Scores, folds: int | None) -> Difference | None:
    """`mine` less `theirs`, paired by fold and seed where possible. None if there are too few runs to test."""
    if folds is None:
        pairs, test = _pairs(mine, theirs, "seed"), "t-test paired by seed"
        if len(pairs) < 2:
            return _welch(summarise(mine, None), summarise(theirs, None)) if mine and theirs else None
        gaps = [_mean(a) - _mean(b) for a, b in pairs]
    else:
        sides = _pairs(mine, theirs, "fold")
        by_seed = [_pairs(a, b, "seed") for a, b in sides]
        test = "corrected t-test paired by fold" + " and seed" * all(by_seed)
        matched = [found or [whole] for found, whole in zip(by_seed, sides, strict=True)]
        gaps = [statistics.fmean(_mean(a) - _mean(b) for a, b in found) for found in matched]
        pairs = [pair for found in matched for pair in found]
    if len(gaps) < 2 or (gap := Summary.of(gaps, folds)).std is None or gap.ci95 is None:
        return None
    used = {run.folder.path for pair in pairs for side in pair for run, _ in side}
    unmatched = [run.folder.path for run, _ in (*mine, *theirs) if run.folder.path not in used]
    p = _p_value(gap.mean, _standard_error(gap.std, gap.n, folds), gap.n - 1)
    return Difference(gap.n, gap.mean, gap.ci95, p, test, unmatched)


def _standard_error(deviation: float, count: int, folds: int | None) -> float:
    """s √(1/n + 1/(K − 1)): Nadeau and Bengio's second term allows for the training data that folds share."""
    return deviation * math.sqrt(1 / count + (1 / (folds - 1) if folds else 0))


def _interval(mean: float, error: float, freedom: float) -> tuple[float, float]:
    reach = float(stdtrit(freedom, 0.975)) * error
    return mean - reach, mean + reach


def _p_value(mean: float, error: float, freedom: float) -> float:
    return 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)


def _welch(mine: Summary, theirs: Summary) -> Difference | None:
    if mine.std is None or theirs.std is None:
        return None
    own = mine.std / math.sqrt(mine.n)
    gap, error = mine.mean - theirs.mean, math.hypot(own, theirs.std / math.sqrt(theirs.n))
    share = (own / error) ** 2 if error else 0.5
    freedom = 1 / (share**2 / (mine.n - 1) + (1 - share) ** 2 / (theirs.n - 1))
    return Difference(None, gap, _interval(gap, error, freedom), _p_value(gap, error, freedom), "Welch's test", [])


def _pairs(mine: Scores, theirs: Scores, key: str) -> list[tuple[Scores, Scores]]:
    """Each side's scores for each seed, or fold, that both have."""
    left, right = _by(mine, key), _by(theirs, key)
    return [(left[value], right[value]) for value in left if value is not None and value in right]


def _by(scores: Scores, key: str) -> dict[Any, list[tuple[Run, float]]]:
    found = defaultdict(list)
    for run, value in scores:
        found[getattr(run, key)].append((run, value))
    return found


def _mean(scores: Iterable[tuple[Run, float]]) -> float:
    return statistics.fmean(value for _, value in scores)
