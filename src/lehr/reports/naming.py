"""What a report calls a group's keys, values and folders."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lehr.reports.grouping import Comparison, Group
from lehr.values import spelled

_WORDS = {"lr": "learning rate", "dim": "dimension", "name": "model"}


def key_name(key: str) -> str:
    return key.removesuffix("._target_")


def key_headings(keys: list[str]) -> list[str]:
    """Such as "Learning rate" for optimizer.lr. Keys that end alike keep their whole names."""

    def heading(key: str) -> str:
        section, _, last = key_name(key).rpartition(".")
        words = _WORDS.get(last, last) if not (section and last == "name") else f"{section} name"
        words = f"{last} schedule" if section == "schedules" else words.replace("_", " ")
        return key_name(key) if last.isdigit() else words[0].upper() + words[1:] if words[1:] else words

    texts = list(map(heading, keys))
    return [text if texts.count(text) == 1 else key_name(key) for key, text in zip(keys, texts, strict=True)]


def value_text(key: str, group: Group) -> str:
    value = group.settings.get(key, "")
    return str(value).rpartition(".")[2] if key.endswith("_target_") else spelled(value)


def paper_value(key: str, group: Group) -> str:
    """As `value_text`, but a long number, such as a rate that a search drew, is cut to three digits."""
    value = group.settings.get(key)
    return f"{value:.3g}" if type(value) is float and len(repr(value)) > 12 else value_text(key, group)


def label(comparison: Comparison, group: Group) -> str:
    return " ".join(f"{key_name(key)}={value_text(key, group)}" for key in comparison.keys) or "all runs"


def folders(paths: Iterable[Path]) -> str:
    """The paths in a shell's brace notation: runs/rates/{000,002}."""
    by_parent = defaultdict(list)
    for path in paths:
        by_parent[path.parent].append(path)
    return " ".join(
        shlex.quote(str(found[0]))
        if len(found) == 1
        else shlex.quote(f"{parent}{os.sep}") + "{" + ",".join(_quoted(path.name) for path in found) + "}"
        for parent, found in by_parent.items()
    )


def folders_of(group: Group) -> str:
    return folders(run.folder.path for run in group.runs)


def _quoted(name: str) -> str:
    return f"'{name}'" if "," in name and shlex.quote(name) == name else shlex.quote(name)


def one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)
