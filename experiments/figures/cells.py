"""Finding a study's lines among the raw results, and spelling their figures."""

import statistics
from collections.abc import Iterator, Sequence

from figures import results
from figures.results import Line

Rows = Iterator[Sequence[str]]
"""A table's heading, and then its rows."""


def lines_of(study: str) -> list[Line]:
    return [line for line in results.read() if line.get("study") == study]


def one(study: str) -> Line:
    (line,) = lines_of(study)
    return line


def pooled(lines: Sequence[Line]) -> Line:
    """Each seed's mean over the settings."""
    metrics = {
        name: [statistics.fmean(values) for values in zip(*(line["metrics"][name] for line in lines), strict=True)]
        for name in lines[0]["metrics"]
    }
    return lines[0] | {"setting": [], "metrics": metrics}


def averaged(values: Sequence[float], digits: int, unit: str = "", spread: bool = True) -> str:
    """The mean over seeds, and with `spread` their standard deviation, unless it rounds to zero."""
    if not values:
        return ""
    mean = f"{statistics.fmean(values):.{digits}f}{unit}"
    deviation = round(statistics.stdev(values), digits) if spread and len(values) > 1 else 0
    return f"{mean} ± {deviation:.{digits}f}" if deviation else mean


def cell(line: Line, metric: str, digits: int = 3, percent: bool = False, spread: bool = True) -> str:
    """A metric's name needs no "test/"."""
    values = line["metrics"].get(f"test/{metric}") or line["metrics"].get(metric, ())
    return averaged([value * (100 if percent else 1) for value in values], digits, "%" * percent, spread)


def effort(line: Line) -> tuple[str, str]:
    """The seeds, and a run's minutes of training."""
    mean = statistics.fmean(line["minutes"])
    minutes = f"{mean:.1f}" if mean < 10 else f"{mean:.0f}"
    return ", ".join(map(str, line["seeds"])), "under 0.1" if mean < 0.1 else minutes
