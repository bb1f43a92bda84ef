"""Tables for a paper, in Markdown and LaTeX. In both, users' names and values stay text."""

import logging
import math
import re
import statistics
import unicodedata
from dataclasses import dataclass

from lehr.reports import notes
from lehr.reports.finding import Apart
from lehr.reports.grouping import Comparison
from lehr.reports.metrics import Choice, headings
from lehr.reports.naming import folders_of, key_headings, label, one_line, paper_value
from lehr.reports.tables import apart_lines

log = logging.getLogger(__name__)

_METRICS_ACROSS = 3  # as many as fit an article's page beside the settings
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
_LATEX |= {"±": r"$\pm$", "−": "$-$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "≤": r"$\leq$", "≥": r"$\geq$"}
_LATEX |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""
    is_best: bool = False


@dataclass(frozen=True)
class Table:
    """Each column begins with its heading."""

    settings: list[list[Cell]]
    counts: list[list[Cell]]
    figures: list[list[Cell]]
    caption: str

    @classmethod
    def of(cls, comparison: Comparison, choice: Choice, spread: str) -> "Table":
        groups, names = comparison.groups, choice.columns(comparison)
        settings = [
            [Cell(heading), *(Cell(paper_value(key, group)) for group in groups)]
            for key, heading in zip(comparison.keys, key_headings(comparison.keys), strict=True)
        ]
        counts = [[Cell("Folds"), *(Cell(str(len(group.own_folds))) for group in groups)]] if comparison.folds else []
        counts.append([Cell("Runs"), *(Cell(str(len(group.runs))) for group in groups)])
        figures = []
        for name, heading in zip(names, headings(names), strict=True):
            mode = choice.mode(name, comparison)
            arrow = {"min": " ↓", "max": " ↑", None: ""}[mode]
            figures.append([Cell(heading + arrow), *_figures(comparison, name, mode, spread)])
        cells = [cell for column in figures for cell in column]
        caption = [notes.method(comparison, spread)] * any(cell.spread for cell in cells)
        caption += ["The best mean is in bold."] * any(cell.is_best for cell in cells)
        return cls(
            settings, counts, figures, " ".join([*caption, *notes.verdict(comparison), *notes.caveats(comparison)])
        )


def decimals_for(means: list[float], spreads: list[float]) -> int:
    """How many decimals a column gets.

    Its median spread has one significant digit, or two if the first is 1 or 2. Without spreads, the means have three.
    """
    if real := [spread for spread in spreads if spread > 1e-9 * max(map(abs, means))]:
        return -math.floor(math.log10(statistics.median_low(real) / 3))
    sizes = [abs(mean) for mean in means if mean]
    return max(0, 2 - math.floor(math.log10(statistics.median_low(sizes)))) if sizes else 0


def _figures(comparison: Comparison, name: str, mode: str | None, kind: str) -> list[Cell]:
    """One metric's cell for each group. Means that are equal as printed share the bold."""
    summaries = [group.metrics.get(name) for group in comparison.groups]
    means = [summary.mean for summary in summaries if summary]
    places = decimals_for(means, [summary.spread(kind) or 0.0 for summary in summaries if summary])
    best = round((min if mode == "min" else max)(means), places) if mode and means[1:] else None

    def text(value: float) -> str:
        value = round(value, places) + 0.0  # which turns −0 into 0
        is_long = value and (abs(value) >= 1e7 or places > 8)
        return re.sub("^-", "−", f"{value:.2e}" if is_long else f"{value:.{min(max(places, 0), 8)}f}")

    cells = []
    for summary in summaries:
        if summary is None:
            cells.append(Cell("–"))
            continue
        spread = summary.spread(kind)
        if spread and spread > 1e-9 * abs(summary.mean):  # a real spread is never shown as 0
            spread = max(spread, 10.0**-places)
        cells.append(
            Cell(text(summary.mean), "" if spread is None else text(spread), round(summary.mean, places) == best)
        )
    return cells


def as_markdown(comparisons: list[Comparison], apart: list[Apart], choice: Choice, spread: str) -> str:
    def text(value: str) -> str:
        return re.sub(
            r"[\\`*\[\]<>|&$~#!]|(?<!\w)_+|_+(?!\w)", lambda m: "".join(f"\\{c}" for c in m[0]), one_line(value)
        )

    def written(cell: Cell) -> str:
        return (f"**{cell.text}**" if cell.is_best else text(cell.text)) + (cell.spread and f" ± {cell.spread}")

    blocks = []
    for comparison in comparisons:
        table = Table.of(comparison, choice, spread)
        header, *body = (
            list(map(written, row)) for row in zip(*table.settings, *table.counts, *table.figures, strict=True)
        )
        rule = ["---"] * len(table.settings) + ["--:"] * (len(header) - len(table.settings))
        lines = ["| " + " | ".join(row) + " |" for row in (header, rule, *body)]
        sources = "\n".join(f"- {text(line)}" for line in _sources(comparison, choice))
        blocks += [f"### {text(comparison.title)}", "\n".join(lines), text(table.caption), sources]
    blocks += ["### Without a result"] * bool(apart) + ["\n".join(f"- {text(line)}" for line in apart_lines(apart))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_latex(comparisons: list[Comparison], choice: Choice, spread: str) -> str:
    """Tables for the booktabs package. Metrics that the user did not choose are dealt into blocks that fit a page."""
    foreign: set[str] = set()

    def text(value: str) -> str:
        foreign.update(sign for sign in value if sign not in _LATEX and sign > "ſ" and sign not in "–—…‘’“”")
        return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(_LATEX.get(sign, sign) for sign in one_line(value)))

    def written(cell: Cell) -> str:
        mean = rf"\textbf{{{text(cell.text)}}}" if cell.is_best else text(cell.text)
        return mean + (cell.spread and rf"\,$\pm$\,{cell.spread}")

    lines = []
    for comparison in comparisons:
        table = Table.of(comparison, choice, spread)
        lines += [f"% {one_line(line)}" for line in _sources(comparison, choice)]
        caption = text(f"{comparison.title}. {table.caption}".strip())
        lines += [r"\begin{table}", r"\centering", r"\small\setlength{\tabcolsep}{4pt}", rf"\caption{{{caption}}}"]
        across = len(choice.names) or _METRICS_ACROSS
        for start in range(0, max(len(table.figures), 1), across):
            columns = [*table.settings, *(() if start else table.counts), *table.figures[start : start + across]]
            header, *body = (" & ".join(map(written, row)) + r" \\" for row in zip(*columns, strict=True))
            kinds = "".join(map(_column_kind, table.settings)) + "r" * (len(columns) - len(table.settings))
            lines += [r"\par\smallskip", rf"\begin{{tabular}}{{{kinds}}}", r"\toprule", header, r"\midrule", *body]
            lines += [r"\bottomrule", r"\end{tabular}"]
        lines += [r"\end{table}", ""]
    if foreign:
        log.warning("The table holds %r, which needs LuaLaTeX or XeLaTeX and a font that has it.", max(foreign))
    return "\n".join(lines)


def _column_kind(column: list[Cell]) -> str:
    """Long values are wrapped."""
    return r"p{0.4\linewidth}" if any(len(cell.text) > 36 for cell in column) else "l"


def _sources(comparison: Comparison, choice: Choice) -> list[str]:
    """For the author: each row's folders, and what its figures lack."""
    lines = [f"{label(comparison, group)}: {folders_of(group)}" for group in comparison.groups]
    return [*lines, *notes.gaps(comparison, choice.columns(comparison))]
