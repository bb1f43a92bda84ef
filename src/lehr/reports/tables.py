"""A report as JSON, plain text, Markdown, LaTeX or CSV. In each, users' names and values stay text."""

import re
from dataclasses import asdict
from typing import Any

from lehr.files.spreadsheets import to_csv
from lehr.reports.finding import Apart
from lehr.reports.grouping import Comparison, Group, Summary
from lehr.storage.folder import tested_names
from lehr.values import spelled

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


def key_name(key: str) -> str:
    return key.removesuffix("._target_")


def value_text(key: str, group: Group) -> str:
    value = group.settings.get(key, "")
    return str(value).rpartition(".")[2] if key.endswith("_target_") else spelled(value)


def metric_names(comparison: Comparison) -> list[str]:
    """The monitored metric, then its test twin, then the other test metrics. Without any of them, all there are."""
    names = dict.fromkeys(name for group in comparison.groups for name in group.metrics)
    tested = [name for group in comparison.groups for run in group.runs for name in tested_names(run.record)]
    wanted = dict.fromkeys([comparison.monitor, comparison.monitor.replace("val", "test", 1), *tested])
    return [name for name in wanted if name in names] or list(names)


def number(value: float) -> str:
    return f"{value:.4f}" if abs(value) < 100 else f"{value:.1f}"


def mean_and_deviation(summary: Summary | None) -> str:
    if summary is None:
        return ""
    return number(summary.mean) + (f" ± {number(summary.std)}" if summary.std is not None else "")


def rows(comparison: Comparison, most_metrics: int | None = None) -> list[list[str]]:
    """A header and a row for each group. The first two metrics also get their 95% interval."""
    names = metric_names(comparison)[:most_metrics]
    has_intervals = any(len(group.runs) > 1 for group in comparison.groups)
    table = [[*map(key_name, comparison.keys), "n"]]
    table += [
        [*(value_text(key, group) for key in comparison.keys), str(len(group.runs))] for group in comparison.groups
    ]
    for place, name in enumerate(names):
        with_interval = has_intervals and place < 2
        table[0] += [name, "95% interval"][: 1 + with_interval]
        for row, group in zip(table[1:], comparison.groups, strict=True):
            summary = group.metrics.get(name)
            interval = " to ".join(map(number, summary.ci95)) if summary and summary.ci95 else ""
            row += [mean_and_deviation(summary), interval][: 1 + with_interval]
    return table


def apart_lines(apart: list[Apart]) -> list[str]:
    return [f"{run.status}: {run.path} ({run.reason})" for run in sorted(apart, key=lambda run: (run.status, run.path))]


def as_json(comparisons: list[Comparison]) -> list[dict[str, Any]]:
    return [
        {
            "name": group.settings.get("name"),
            "data": comparison.fingerprint,
            "config": {key: group.settings.get(key) for key in comparison.keys},
            "n": len(group.runs),
            "seeds": [run.config.get("seed") for run in group.runs],
            "runs": [str(run.folder.path) for run in group.runs],
            "metrics": {name: asdict(summary) for name, summary in group.metrics.items()},
        }
        for comparison in comparisons
        for group in comparison.groups
    ]


def as_csv(comparisons: list[Comparison]) -> str:
    keys = list(dict.fromkeys(key for comparison in comparisons for key in comparison.keys))
    names = list(dict.fromkeys(name for c in comparisons for group in c.groups for name in group.metrics))
    figures = [f"{name} {part}" for name in names for part in ("mean", "std", "low", "high")]
    table: list[list[Any]] = [["comparison", "fingerprint", *map(key_name, keys), "n", *figures]]
    for comparison in comparisons:
        for group in comparison.groups:
            row: list[Any] = [
                comparison.title,
                comparison.fingerprint,
                *(value_text(k, group) for k in keys),
                len(group.runs),
            ]
            for summary in map(group.metrics.get, names):
                row += [summary.mean, summary.std, *(summary.ci95 or (None, None))] if summary else [None] * 4
            table.append(row)
    return to_csv(table)


def as_markdown(comparisons: list[Comparison], apart: list[Apart]) -> str:
    def text(value: str) -> str:
        return re.sub(
            r"[\\`*\[\]<>|&$~#!]|(?<!\w)_+|_+(?!\w)", lambda m: "".join(f"\\{c}" for c in m[0]), " ".join(value.split())
        )

    blocks = []
    for comparison in comparisons:
        header, *body = ([text(cell) for cell in row] for row in rows(comparison))
        lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *body)]
        blocks += [f"### {text(comparison.title)}", "\n".join(lines), *map(text, comparison.notes())]
    return "\n\n".join([*blocks, "\n".join(f"- {text(line)}" for line in apart_lines(apart))]).rstrip() + "\n"


def as_latex(comparisons: list[Comparison]) -> str:
    """Tables for the booktabs package."""

    def text(value: str) -> str:
        return "".join(_LATEX.get(sign, f"\\{sign}" if sign in "&%$#_{}" else sign) for sign in value)

    lines = []
    for comparison in comparisons:
        table = rows(comparison)
        header, *body = (" & ".join(map(text, row)) + r" \\" for row in table)
        columns = "l" * len(comparison.keys) + "r" * (len(table[0]) - len(comparison.keys))
        caption = text(" ".join([f"{comparison.title}.", *comparison.notes()]))
        lines += [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)
