"""Curves with bands, as a figure that goes into a paper unscaled."""

import io
import logging
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from lehr.errors import InputError, advice
from lehr.files.atomic import write_output
from lehr.files.fonts import make_legible
from lehr.reports.curves import Curve, Logs, pooled, read_logs
from lehr.reports.grouping import Comparison
from lehr.reports.metrics import final_names, headings
from lehr.reports.naming import key_headings, label, one_line, paper_value
from lehr.reports.notes import method

log = logging.getLogger(__name__)

LINES: list[dict[str, Any]] = [
    {"color": "#08306b", "linestyle": "-", "marker": "o"},
    {"color": "#e69f00", "linestyle": (0, (4, 1.5)), "marker": "s"},
    {"color": "#00876c", "linestyle": (0, (1, 1)), "marker": "^"},
    {"color": "#a3142e", "linestyle": (0, (5, 1.2, 1, 1.2)), "marker": "D"},
    {"color": "#8fcdf2", "linestyle": (0, (8, 1.5)), "marker": "v"},
    {"color": "#b565a7", "linestyle": (0, (2.5, 1, 1, 1, 1, 1)), "marker": "X"},
]
"""They differ in lightness, dashes and markers, so that they can be told apart in grey."""
_STYLE = {
    **dict.fromkeys(("font.size", "axes.titlesize", "figure.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"), 7),
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "axes.axisbelow": True},
    **{"axes.linewidth": 0.6, "grid.linewidth": 0.4, "grid.color": "0.9", "axes.formatter.useoffset": False},
    **{"lines.linewidth": 1.1, "lines.markersize": 3, "legend.frameon": False, "legend.handlelength": 3},
    **{"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "lehr", "text.parse_math": False},
}
_UNDATED: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_PANEL_WIDTH, _PANEL_HEIGHT, _LINE_HEIGHT, _CHARACTER_WIDTH = 2.1, 1.75, 0.15, 0.062  # inches


def plot(comparisons: list[Comparison], names: Sequence[str], path: Path, spread: str, width: float) -> Figure:
    """A panel for each metric, by default the monitored one, and a legend below each comparison's panels."""
    if (kind := path.suffix[1:].lower()) not in _UNDATED or path.is_dir():
        raise InputError(f"{path}: name the figure's file, ending in .pdf, .svg or .png.")
    if not 2 <= width <= 20:
        raise InputError(f"a width of {width:g} inches is not between 2 and 20. A paper's column is about 3.25.")
    logs = [list(map(read_logs, comparison.groups[: len(LINES)])) for comparison in comparisons]
    parts = []
    for comparison, found in zip(comparisons, logs, strict=True):
        logged = dict.fromkeys(name for each in found for name in each)
        usual = [comparison.monitor] if comparison.monitor else [name for name in logged if name.startswith("val")]
        if drawn := [name for name in names or usual if name in logged]:
            parts.append((comparison, found, drawn))
    _check(comparisons, [each for found in logs for each in found], names, {n for *_, drawn in parts for n in drawn})
    for comparison in comparisons:
        if all(comparison is not part[0] for part in parts):
            log.warning("%s is not drawn: its runs logged none of these metrics.", comparison.title)
        elif len(comparison.groups) > len(LINES):
            log.warning("Of %d groups, the first %d are drawn.", len(comparison.groups), len(LINES))
    with style.context(["default", _STYLE]):
        figure = _draw(parts, spread, width)
        make_legible(figure)
        figure.savefig(content := io.BytesIO(), format=kind, dpi=300, metadata=_UNDATED[kind])
    write_output(path, content.getbuffer())
    return figure


def _check(comparisons: list[Comparison], logs: list[Logs], names: Sequence[str], drawn: set[str]) -> None:
    """A metric that is measured once may be meant for the table, unless nothing else is to be drawn."""
    logged = dict.fromkeys(name for each in logs for name in each)
    finals = [name for comparison in comparisons for name in final_names(comparison)]
    for name in (name for name in names if name not in drawn):
        if name not in finals:
            raise InputError(f"no finished run has a metric {name}.{advice(name, dict.fromkeys([*logged, *finals]))}")
        if not drawn:
            raise InputError(f"{name} is measured once, so it has no curve.{advice(name, logged)}")
        log.info("%s is measured once, so it is not drawn.", name)
    if not drawn:
        raise InputError(f"the runs have no curve of validation. Name the metrics to draw.{advice('', logged)}")


def _draw(parts: list[tuple[Comparison, list[Logs], list[str]]], spread: str, width: float) -> Figure:
    across = min(max(1, int(width / _PANEL_WIDTH)), max(len(names) for *_, names in parts))
    characters = int((width - 0.6) / _CHARACTER_WIDTH)
    legends = [_legend(comparison, characters) for comparison, *_ in parts]
    titles = [textwrap.fill(one_line(comparison.title), characters) * (len(parts) > 1) for comparison, *_ in parts]
    heights = [
        math.ceil(len(names) / across) * _PANEL_HEIGHT + _LINE_HEIGHT * (legend[1] + len(title.splitlines()))
        for (*_, names), legend, title in zip(parts, legends, titles, strict=True)
    ]
    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    pieces = figure.subfigures(len(parts), 1, squeeze=False, height_ratios=heights).flat
    for (comparison, logs, names), piece, (legend, _), title in zip(parts, pieces, legends, titles, strict=True):
        grid = piece.add_gridspec(math.ceil(len(names) / across), across)
        for place, (name, heading) in enumerate(zip(names, headings(names), strict=True)):
            axes = piece.add_subplot(grid[place], sharex=piece.axes[0] if place else None)
            axes.set(xlabel="Step", ylabel=textwrap.fill(one_line(heading), 22))
            _panel(axes, comparison, logs, name, spread)
        if any(axes.collections for axes in piece.axes):
            log.info("Curves and bands: %s", method(comparison, spread))
        piece.align_ylabels()
        if title:
            piece.suptitle(title)
        if legend:
            handles = [Line2D([], [], **line) for line in LINES[: len(logs)]]
            piece.legend(handles=handles, loc="outside lower center", columnspacing=1.2, **legend)
    return figure


def _legend(comparison: Comparison, characters: int) -> tuple[dict[str, Any], int]:
    """Its arguments, and its height in lines. The keys are its title, and each group's values a label."""
    if not (keys := comparison.keys):
        return {}, 0
    title = textwrap.fill(one_line(", ".join(key_headings(keys))), characters)
    texts = (", ".join(paper_value(key, group) or "–" for key in keys) for group in comparison.groups[: len(LINES)])
    labels = [textwrap.fill(one_line(text), characters) for text in texts]
    rows = math.ceil(len(labels) / max(1, (characters + 9) // (max(map(len, labels)) + 9)))
    columns = math.ceil(len(labels) / rows)
    lines = len(title.splitlines()) + rows + sum(text.count("\n") for text in labels)
    return {"title": title, "labels": labels, "ncols": columns}, lines + 1


def _panel(axes: Axes, comparison: Comparison, logs: list[Logs], name: str, spread: str) -> None:
    for rank, (group, found) in enumerate(zip(comparison.groups, logs, strict=False)):
        own = label(comparison, group)
        if name not in found or (curve := pooled(found[name], group.folds)) is None:
            log.warning("%s of %s is not drawn: its runs have no step of it in common.", name, own)
            continue
        if curve.steps[-1] < 0.9 * curve.last_logged:
            log.info("%s of %s ends at step %d, with its shortest run.", name, own, curve.steps[-1])
        _curve(axes, curve, rank, spread)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if axes.get_xlim()[1] >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curve(axes: Axes, curve: Curve, rank: int, spread: str) -> None:
    """The best group lies on top. Markers are staggered, so that those of close curves do not hide each other."""
    line, every = LINES[rank], max(1, len(curve.steps) // 6)
    axes.plot(curve.steps, curve.means, markevery=(rank * every // len(LINES), every), zorder=10 - rank, **line)
    if (band := curve.band(spread)) and len(curve.steps) > 1:
        axes.fill_between(curve.steps, *band, color=line["color"], alpha=0.18, linewidth=0)
    elif band:
        axes.vlines(curve.steps, *band, color=line["color"])
