"""`lehr.report`: the comparison of some runs, in each of its forms."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lehr.console import show_messages
from lehr.errors import InputError, advice
from lehr.files.atomic import write_output
from lehr.files.dataframes import dataframe
from lehr.reports import paper, tables
from lehr.reports.finding import find_runs
from lehr.reports.grouping import compare
from lehr.reports.metrics import Choice, final_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

COLUMN_INCHES = 3.25


class Report:
    """The runs as they were when it was made. `metrics` are names, each with ":min" or ":max" if need be.

    `spread` is "ci95" for the 95% interval, or "std" for the deviation.
    """

    def __init__(self, paths: Sequence[Path | str]) -> None:
        runs, self.apart = find_runs(paths)
        self.comparisons = compare(runs)

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    @property
    def metric_names(self) -> list[str]:
        """Those that have a final value."""
        return list(dict.fromkeys(name for comparison in self.comparisons for name in final_names(comparison)))

    def groups(self, metrics: Sequence[str] = ()) -> list[dict[str, Any]]:
        """What `lehr report --json` prints."""
        return tables.as_json(self.comparisons, self.choose(metrics).names)

    def to_dataframe(self, metrics: Sequence[str] = ()) -> Any:
        """A row for each group, with the columns of `to_csv`. It needs pandas."""
        header, *rows = tables.flat_rows(self.comparisons, self.choose(metrics).names, as_text=False)
        return dataframe(rows, header)

    def to_csv(self, metrics: Sequence[str] = ()) -> str:
        return tables.as_csv(self.comparisons, self.choose(metrics).names)

    def to_markdown(self, metrics: Sequence[str] = (), spread: str = "ci95") -> str:
        return paper.as_markdown(self.comparisons, self.apart, self._for_paper(metrics), _checked(spread))

    def to_latex(self, metrics: Sequence[str] = (), spread: str = "ci95") -> str:
        return paper.as_latex(self.comparisons, self._for_paper(metrics), _checked(spread))

    def write_html(self, path: Path | str, metrics: Sequence[str] = ()) -> None:
        from lehr.reports.page import render

        write_output(Path(path), render(self.comparisons, self.apart, self.choose(metrics)))

    def plot(
        self, path: Path | str, metrics: Sequence[str] = (), spread: str = "ci95", width: float = COLUMN_INCHES
    ) -> "Figure":
        """Write curves with bands to a .pdf, .svg or .png that is `width` inches wide."""
        from lehr.reports.plots import plot

        if not self.comparisons:
            raise InputError("no run has finished, so there is nothing to draw.")
        return plot(self.comparisons, _parsed(metrics).names, Path(path), _checked(spread), width)

    def choose(self, metrics: Sequence[str]) -> Choice:
        choice, known = _parsed(metrics), self.metric_names
        for name in (name for name in choice.names if name not in known):
            raise InputError(f"no finished run has a final value of {name}.{advice(name, known)}")
        return choice

    def _for_paper(self, metrics: Sequence[str]) -> Choice:
        choice = self.choose(metrics)
        for name in choice.names:
            having = (each for each in self.comparisons if each.groups[1:] and name in final_names(each))
            if any(choice.mode(name, comparison) is None for comparison in having):
                log.warning("%s has no bold, since its direction is unknown. Write %s:max or %s:min.", *[name] * 3)
        return choice


def report(*paths: Any) -> Report:
    """`lehr report`, of folders, or of what `lehr.train` and `lehr.sweep` return."""
    show_messages()
    places = [getattr(path, "path", path) for path in paths]
    if not places or not all(isinstance(place, str | os.PathLike) for place in places):
        raise InputError('give each folder, run or sweep as an argument, as in lehr.report("runs/a", "runs/b").')
    return Report([Path(place).expanduser() for place in places])


def _parsed(metrics: Sequence[str]) -> Choice:
    return Choice.parse([metrics] if isinstance(metrics, str) else metrics)


def _checked(spread: str) -> str:
    if spread not in ("ci95", "std"):
        raise InputError(f"spread={spread}: it must be ci95 or std.")
    return spread
