"""Compare the runs under some paths: those that differ only by seed are pooled.

lehr report runs/
lehr report runs/transe --html report.html
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table, printable
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.reports.finding import find_runs

_FORMATS = ("json", "markdown", "latex", "csv")


def configure(parser: ArgumentParser) -> None:
    parsing.add_paths(parser)
    formats = parser.add_mutually_exclusive_group()
    for name in _FORMATS:
        formats.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=f"print {name} alone")
    formats.add_argument("--format", choices=_FORMATS, help="the same, by name")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page with curves and pictures")


def run(arguments: Namespace) -> None:
    if arguments.html and (arguments.html.is_dir() or arguments.html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html {arguments.html}: name the file to write, ending in .html.")
    show(parsing.paths_of(arguments), arguments.format, arguments.html)


def show(paths: list[Path], form: str | None = None, page: Path | None = None, most_rows: int | None = None) -> None:
    from lehr.reports import tables
    from lehr.reports.grouping import compare

    runs, apart = find_runs(paths)
    comparisons = compare(runs)
    if form == "json":
        print_json(tables.as_json(comparisons))
    elif form == "markdown":
        print(tables.as_markdown(comparisons, apart), end="")
    elif form is not None:
        print(tables.as_csv(comparisons) if form == "csv" else tables.as_latex(comparisons), end="")
    for comparison in comparisons if form is None else ():
        print(f"\n{printable(comparison.title + (f', ranked on {comparison.monitor}' if comparison.monitor else ''))}")
        print_table(tables.rows(comparison, most_metrics=2)[: most_rows and most_rows + 1])
        for note in comparison.notes():
            print(note)
    if apart and form != "markdown":
        statuses = Counter(run.status for run in apart)
        shown = [run for run in apart if most_rows is None or run.status != "pruned"]
        heading = f"\nWithout a result: {', '.join(f'{count} {status}' for status, count in statuses.items())}"
        lines = (f"  {printable(line)}" for line in tables.apart_lines(shown))
        print(heading, *lines, sep="\n", file=sys.stderr if form else sys.stdout)
    if page:
        from lehr.reports.page import render

        write_output(page, render(comparisons, apart))
        print(f"Wrote {page}", file=sys.stderr)
