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
    """A comparison of runs, which can be written as a table, a figure or a web page.

    Runs that differ only by seed and fold are pooled into a group, with a mean and a confidence interval. Groups on the
    same data are ranked on validation. `lehr.report` makes a report, and a notebook shows it as a table. It does not
    see runs that finish after it was made.

    Args:
        paths: one folder or several, each a run's or with runs below it.
    """

    def __init__(self, paths: Path | str | Sequence[Path | str]) -> None:
        runs, self.apart = find_runs([paths] if isinstance(paths, Path | str) else paths)
        self.comparisons = compare(runs)

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that have a final value in some run, and so can be a table's columns."""
        return list(dict.fromkeys(name for comparison in self.comparisons for name in final_names(comparison)))

    def groups(self, metrics: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Return a dictionary for each group, as `lehr report --json` prints them.

        Each has the group's `config`, its `runs`, the mean, deviation and interval of its `metrics`, and their tests
        `against_best`.

        Args:
            metrics: the names of the metrics to include; by default all that have a final value.
        """
        return tables.as_json(self.comparisons, self.choose(metrics).names)

    def to_dataframe(self, metrics: Sequence[str] = ()) -> Any:
        """Return a pandas `DataFrame` with a row for each group, and the columns of `to_csv`.

        pandas is not installed with Lehr.

        Args:
            metrics: the names of the metrics to include; by default all that have a final value.
        """
        header, *rows = tables.flat_rows(self.comparisons, self.choose(metrics).names, as_text=False)
        return dataframe(rows, header)

    def to_csv(self, metrics: Sequence[str] = ()) -> str:
        """Return CSV text with a row for each group.

        The columns are the keys that vary, each metric's mean, deviation and 95% interval, and the runs' folders.

        Args:
            metrics: the names of the metrics to include; by default all that have a final value.
        """
        return tables.as_csv(self.comparisons, self.choose(metrics).names)

    def to_markdown(self, metrics: Sequence[str] = (), spread: str = "ci95") -> str:
        """Return Markdown tables, with the best mean of each column in bold.

        Args:
            metrics: the metrics to show, in order. `NAME:max` or `NAME:min` also says which way is better. By default,
                the monitored metric and the test's.
            spread: what follows each ±. `"ci95"` is half the 95% confidence interval, and `"std"` the standard
                deviation.
        """
        return paper.as_markdown(self.comparisons, self.apart, self._for_paper(metrics), _checked(spread))

    def to_latex(self, metrics: Sequence[str] = (), spread: str = "ci95") -> str:
        """Return LaTeX tables for the `booktabs` package, with the best mean of each column in bold.

        Args:
            metrics: the metrics to show, in order. `NAME:max` or `NAME:min` also says which way is better. By default,
                the monitored metric and the test's.
            spread: what follows each ±. `"ci95"` is half the 95% confidence interval, and `"std"` the standard
                deviation.
        """
        return paper.as_latex(self.comparisons, self._for_paper(metrics), _checked(spread))

    def write_html(self, path: Path | str, metrics: Sequence[str] = ()) -> None:
        """Write one web page with the tables, curves and pictures, which needs no network.

        Args:
            path: the file to write.
            metrics: the tables' columns, as for `to_markdown`. Their curves are drawn too.
        """
        from lehr.reports.page import render

        write_output(Path(path), render(self.comparisons, self.apart, self.choose(metrics)))

    def plot(
        self, path: Path | str, metrics: Sequence[str] = (), spread: str = "ci95", width: float = COLUMN_INCHES
    ) -> "Figure":
        """Draw each group's mean curve with a band around it, and write the figure to a file.

        Args:
            path: the file to write, ending in `.pdf`, `.svg` or `.png`.
            metrics: the logged metrics to draw, a panel for each; by default the monitored one.
            spread: the band, which is the 95% confidence interval for `"ci95"`, and one standard deviation to each side
                for `"std"`.
            width: the figure's width in inches, from 2 to 20. The default is a column of a two-column paper.

        Returns:
            The matplotlib figure.

        Raises:
            InputError: if no run has finished, or none of the metrics has a curve.
        """
        from lehr.reports.plots import plot

        if not self.comparisons:
            raise InputError("no run has finished, so there is nothing to draw.")
        return plot(self.comparisons, _parsed(metrics).names, Path(path), _checked(spread), width)

    def choose(self, metrics: Sequence[str]) -> Choice:
        """Check the names of some metrics, as each table does with its `metrics`.

        Args:
            metrics: names, each with `:max` or `:min` after it if need be.

        Returns:
            An object with the bare `names`, and the `modes` that were given with them.

        Raises:
            InputError: if no finished run has a final value of one of them.
        """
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
    """Compare runs, as the command `lehr report` does.

    ```python
    report = lehr.report("runs/rates")
    print(report.to_latex(["test/mrr"]))
    ```

    Args:
        *paths: folders with runs in or below them, or what `lehr.train`, `lehr.fit` and `lehr.sweep` return.

    Returns:
        The comparison of the finished runs. The others are listed apart.

    Raises:
        InputError: if a folder does not exist, or there are no runs.
    """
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
