"""Choosing a module's weights by name."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

from lehr.errors import InputError


def chosen(names: Sequence[str], patterns: Sequence[str], key: str) -> list[str]:
    """The names that shell patterns match, as a weight or a part that holds it. One that begins with `!` excludes."""
    found = set(names) if patterns and patterns[0].startswith("!") else set()
    for pattern in patterns:
        bare = pattern.removeprefix("!")
        if not (matches := {name for name in names if fnmatchcase(name, bare) or fnmatchcase(name, f"{bare}.*")}):
            raise InputError(f"{key}: {pattern} matches no weight. They are:\n{listed(names, lines=9)}")
        found = found - matches if pattern.startswith("!") else found | matches
    return [name for name in names if name in found]


def as_parts(names: Iterable[str], among: Sequence[str]) -> str:
    """The largest parts all of whose weights are named."""
    names = dict.fromkeys(names)
    mixed = {part for name in among if name not in names for part in _parts_of(name)}
    return listed(dict.fromkeys(next(part for part in _parts_of(name) if part not in mixed) for name in names))


def _parts_of(name: str) -> list[str]:
    return list(accumulate(name.split("."), lambda outer, inner: f"{outer}.{inner}"))


def listed(names: Iterable[str], lines: int = 3) -> str:
    """Names for a message. Numbered layers that are alike are named once, and a layer's weight and bias together."""
    layers: dict[str, list[str]] = {}
    for name in names:
        layers.setdefault(re.sub(r"(?<=\.)\d+(?=\.\w+\.)", "*", name), []).append(name)
    short = [pattern if len(alike) > 1 else alike[0] for pattern, alike in layers.items()]
    paired = {name.removesuffix(".bias") for name in short} & {name.removesuffix(".weight") for name in short}
    parts = ((name, re.sub(r"\.(weight|bias)$", "", name)) for name in short)
    text = ", ".join(
        dict.fromkeys(f"{part}.{{weight,bias}}" if name != part in paired else name for name, part in parts)
    )
    return "\n".join(textwrap.wrap(text, 110, max_lines=lines, placeholder=" …", break_long_words=False))
