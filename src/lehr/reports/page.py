"""A report as one HTML page that needs nothing else: the charting library, the data and the pictures are in it."""

import base64
import html
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
from plotly.colors import DEFAULT_PLOTLY_COLORS
from plotly.offline import get_plotlyjs

from lehr.reports import naming, notes, tables
from lehr.reports.curves import pooled, read_logs
from lehr.reports.finding import Apart
from lehr.reports.grouping import Comparison, Group
from lehr.reports.metrics import Choice

MOST_GROUPS_DRAWN = 10
_TRAINING_LOSS = re.compile(r"(train\w*[/_]|\w_)?loss(_epoch)?")
_MOST_PICTURE_BYTES = 2**22
_COLOURS = [colour[4:-1] for colour in DEFAULT_PLOTLY_COLORS]  # "red, green, blue"


def render(comparisons: list[Comparison], apart: list[Apart], choice: Choice) -> str:
    sections = [
        {
            "title": comparison.title,
            "rows": tables.rows(comparison, choice.columns(comparison)),
            "differences": tables.difference_rows(comparison, choice.columns(comparison)),
            "method": notes.method(comparison, "std"),
            "notes": notes.notes(comparison, choice.columns(comparison)),
            "is_ranked": bool(comparison.monitor),
            "is_cut": len(comparison.groups) > MOST_GROUPS_DRAWN,
            "legend": [
                (naming.label(comparison, group), colour)
                for group, colour in zip(comparison.groups, _COLOURS, strict=False)
            ],
            "curves": _curves(comparison, choice),
            "effects": [_effect(comparison, key) for key in comparison.keys],
            "pictures": [picture for group in comparison.groups[:4] for picture in _pictures(comparison, group)],
        }
        for comparison in comparisons
    ]
    template = jinja2.Environment(autoescape=True).from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        sections=sections, apart=tables.apart_lines(apart), plotly=get_plotlyjs(), most=MOST_GROUPS_DRAWN
    )


def _chart(title: str, x_title: str, traces: list[dict[str, Any]], x_type: str = "linear") -> dict[str, Any]:
    """Plotly reads some tags in its texts, so they are escaped here as well."""
    axis = {"title": {"text": html.escape(x_title, quote=False)}, "type": x_type}
    layout: dict[str, Any] = {"title": {"text": html.escape(title, quote=False)}, "xaxis": axis}
    heights = {y for trace in traces for y in trace["y"] if y is not None}
    if len(heights) == 1 and (height := heights.pop()):  # Plotly's own range, 1 either way, shows a rate as 0
        layout["yaxis"] = {"range": sorted((0, 2 * height))}
    return {"data": traces, "layout": layout}


def _curves(comparison: Comparison, choice: Choice) -> list[dict[str, Any]]:
    """For each logged value, each group's mean, in a band of one deviation."""
    charts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for group, colour in zip(comparison.groups, _COLOURS, strict=False):
        for name, logged in read_logs(group).items():
            is_shown = name in (comparison.monitor, *choice.names) or name.startswith("schedule/")
            if not (is_shown or _TRAINING_LOSS.fullmatch(name)) or (curve := pooled(logged, group.folds)) is None:
                continue
            steps = curve.steps
            if edges := curve.band("std"):
                band = {"x": steps + steps[::-1], "y": _with_gaps(edges[1] + edges[0][::-1]), "fill": "toself"}
                charts[name].append(band | {"fillcolor": f"rgba({colour},0.2)", "mode": "none", "hoverinfo": "skip"})
            line = {"x": steps, "y": _with_gaps(curve.means), "mode": "lines" if len(steps) > 1 else "markers"}
            label = html.escape(naming.label(comparison, group), quote=False)
            charts[name].append(line | {"name": label, "marker": {"color": f"rgb({colour})"}})
    order = sorted(charts, key=lambda name: (name != comparison.monitor, name != "train/loss", name))
    return [_chart(name, "step", charts[name]) for name in order]


def _with_gaps(values: list[float]) -> list[float | None]:
    """JSON has no NaN."""
    return [value if math.isfinite(value) else None for value in values]


def _effect(comparison: Comparison, key: str) -> dict[str, Any]:
    """Each run's monitored metric against one of the keys that vary."""
    points = [
        (group, run.metrics[comparison.monitor], _COLOURS[rank] if rank < len(_COLOURS) else "170,170,170")
        for rank, group in enumerate(comparison.groups)
        for run in group.runs
        if comparison.monitor in run.metrics
    ]
    values: list[Any] = [group.settings.get(key) for group, _, _ in points]
    if values and all(type(value) in (int, float) for value in values):
        kind = "log" if min(values) > 0 and max(values) > 9 * min(values) else "linear"
    else:
        kind, values = "category", [html.escape(naming.value_text(key, group), quote=False) for group, _, _ in points]
    marker = {"size": 8, "opacity": 0.8, "color": [f"rgb({colour})" for _, _, colour in points]}
    trace = {"x": values, "y": [value for _, value, _ in points], "mode": "markers", "marker": marker}
    return _chart(comparison.monitor, naming.key_name(key), [trace], kind)


def _pictures(comparison: Comparison, group: Group) -> list[dict[str, str]]:
    """The pictures of the group's first run. No link is followed: it could lead out of someone else's folder."""
    media = group.runs[0].folder.media
    return [
        {
            "caption": f"{path.stem}: {naming.label(comparison, group)}",
            "data": base64.b64encode(path.read_bytes()).decode(),
        }
        for path in sorted(media.glob("*.png"))
        if path.is_file()
        and not path.is_symlink()
        and not media.is_symlink()
        and path.stat().st_size < _MOST_PICTURE_BYTES
    ]
