"""Compare runs in a table, with means and confidence intervals.

examples:
  lehr report runs/                                       a table in the terminal
  lehr report runs/ --html report.html                    a page with curves and pictures
  lehr report runs/ --latex --metrics test/mrr test/mr    a table for a paper
  lehr report runs/ --plot curves.pdf --metrics val/mrr   a figure for a paper

Runs that differ only by seed and fold make one row. Rows are ranked on validation.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table, printable
from lehr.errors import InputError

if TYPE_CHECKING:
    from lehr.reports.report import Report

_FORMATS = {"json": "JSON", "markdown": "Markdown", "latex": "LaTeX", "csv": "CSV"}


def configure(parser: ArgumentParser) -> None:
    parsing.add_paths(parser)
    formats = parser.add_mutually_exclusive_group()
    for name, title in _FORMATS.items():
        formats.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"print the table as {title}"
        )
    formats.add_argument("--format", choices=_FORMATS, help="another way to write the four flags above")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page with curves and pictures")
    parser.add_argument(
        "--plot", metavar="FILE", type=Path, help="also draw each row's mean curve, into a .pdf, .svg or .png"
    )
    parser.add_argument(
        "--metrics",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="the metrics to show and draw, after the paths; NAME:max or NAME:min says which way is better",
    )
    parser.add_argument(
        "--spread",
        choices=("ci95", "std"),
        help="what ± and the plot's bands show: the 95%% confidence interval (the default) or the standard deviation",
    )
    parser.add_argument(
        "--width", metavar="INCHES", type=float, help="the plot's width; by default 3.25, a paper's column"
    )
    parsing.hide_config_flags(parser)


def run(arguments: Namespace) -> None:
    from lehr.reports.metrics import Choice
    from lehr.reports.report import COLUMN_INCHES, Report

    _check(arguments)
    report, form = Report(parsing.paths_of(arguments)), arguments.format
    metrics, spread = _split(arguments.metrics, report.metric_names), arguments.spread or "ci95"
    columns = metrics
    if arguments.plot:  # the table leaves the curves that have no final value, such as train/loss, to the plot
        columns = [word for word in metrics if Choice.parse([word]).names[0] in report.metric_names]
        width = COLUMN_INCHES if arguments.width is None else arguments.width
        report.choose(metrics if form and not columns else columns)
        report.plot(arguments.plot, metrics, spread, width)
    if form == "json":
        print_json(report.groups(columns))
    elif form == "csv":
        print(report.to_csv(columns), end="")
    elif form:
        print((report.to_latex if form == "latex" else report.to_markdown)(columns, spread), end="")
    else:
        _print_tables(report, columns)
    if form != "markdown":
        _print_apart(report, sys.stderr if form else sys.stdout)
    if arguments.html:
        report.write_html(arguments.html, columns)
    for path in filter(None, (arguments.plot, arguments.html)):
        print(f"Wrote {path}", file=sys.stderr)


def show(paths: list[Path], most_rows: int | None = None) -> None:
    """The short report that ends a sweep."""
    from lehr.reports.report import Report

    _print_tables(report := Report(paths), (), most_rows)
    _print_apart(report, sys.stdout, unlisted="pruned")


def _check(arguments: Namespace) -> None:
    if arguments.html and (arguments.html.is_dir() or arguments.html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html {arguments.html}: name the file to write, ending in .html.")
    if arguments.width is not None and not arguments.plot:
        raise InputError("--width is that of the plot. Add --plot FILE.")
    if arguments.spread and not arguments.plot and arguments.format not in ("latex", "markdown"):
        raise InputError("--spread is for --latex, --markdown and --plot. The other forms give both spreads.")
    if not arguments.paths and arguments.metrics and Path(arguments.metrics[-1]).is_dir():
        raise InputError(f"{arguments.metrics[-1]} was read as a metric. Put the folders before --metrics.")


def _split(words: list[str], known: list[str]) -> list[str]:
    """Commas separate names too, unless they are part of one."""
    parts = ([word] if word in known or word.rpartition(":")[0] in known else word.split(",") for word in words)
    return [name for names in parts for name in names if name]


def _print_tables(report: "Report", metrics: Sequence[str], most_rows: int | None = None) -> None:
    from lehr.reports import notes, tables

    choice = report.choose(metrics)
    for comparison in report.comparisons:
        names = choice.columns(comparison)[: len(choice.names) or 2]
        print(f"\n{printable(comparison.title + (f', ranked on {comparison.monitor}' if comparison.monitor else ''))}")
        print_table(tables.rows(comparison, names)[: most_rows and most_rows + 1])
        if most_rows is None and (differences := tables.difference_rows(comparison, names)):
            print("Each group less the first:")
            print_table(differences)
        for note in notes.notes(comparison, names):
            print(printable(note))


def _print_apart(report: "Report", file: Any, unlisted: str | None = None) -> None:
    from lehr.reports.tables import apart_lines

    if statuses := Counter(run.status for run in report.apart):
        heading = f"\nWithout a result: {', '.join(f'{count} {status}' for status, count in statuses.items())}"
        lines = apart_lines([run for run in report.apart if run.status != unlisted])
        print(heading, *(f"  {printable(line)}" for line in lines), sep="\n", file=file)
