"""Keys and tokens from the environment. Whatever Lehr writes, prints or uploads has `<env NAME>` in their place."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

PLACEHOLDER = re.compile(r"<env (\w+)>")

_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|credentials?)$|(^|[_.-])(secret|password|pass|token|auth|pat|dsn|webhook)([_.-]|$)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[a-z]{0,14}([A-Z][a-z]{2,12}){0,3}\d{0,8}[a-zA-Z]?|[A-Z]{1,10}\d{0,4}")
SHORTEST_SOUGHT = 6  # a shorter text turns up by chance inside others

_in_use: dict[str, str] = {}
"""Those that this process has taken, by the name of their variable."""


def is_named_as_one(name: str, value: str) -> bool:
    """Whether a variable's or a key's name says that it holds a credential, and not the place of one."""
    return bool(value and _NAME.search(name)) and not (value[0] == "/" and os.path.exists(value))  # noqa: PTH110


def may_be_one(value: str) -> bool:
    """Whether a text looks like a credential: long, no path, and not made of words, as a data set's name is."""
    is_path = value.startswith(("~", "./", "../")) or Path(value).is_absolute() or os.path.exists(value)  # noqa: PTH110
    return len(value) >= 12 and not is_path and not all(map(_WORD.fullmatch, re.split(r"[-+_.,:/ \[\]]+", value)))


def asked_for(written: object) -> set[str]:
    """The variables that a config's interpolations name, and that are set."""
    return {name for name in re.findall(r"env:\s*(\w+)", str(written)) if os.environ.get(name)}


def named_variables() -> list[str]:
    """The environment's variables whose names say that they hold credentials."""
    return [
        name for name, value in os.environ.items() if is_named_as_one(name, value) and len(value) >= SHORTEST_SOUGHT
    ]


def placeholder(name: str) -> str:
    return f"<env {name}>"


def take(name: str) -> str:
    """A variable's value, which `hidden` looks for from now on."""
    if len(value := os.environ[name]) >= SHORTEST_SOUGHT:
        _in_use[name] = value
    return value


def are_in_use() -> bool:
    return bool(_in_use)


def hidden(value: T) -> T:
    """The value, with a placeholder for each credential that is in use."""
    return replaced(value, {secret: placeholder(name) for name, secret in _in_use.items()})


def shown(value: T) -> T:
    """Undo `hidden`."""
    return replaced(value, {placeholder(name): secret for name, secret in _in_use.items()})


def replaced(value: Any, texts: dict[str, str]) -> Any:
    """Replace `texts` in every string inside lists and dictionaries. What holds none stays the same object."""
    if not texts:
        return value
    if type(value) is str:
        for old in sorted(texts, key=len, reverse=True):
            value = value.replace(old, texts[old])
    elif type(value) in (list, tuple) or isinstance(value, dict):
        parts = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        new = [replaced(part, texts) for part in parts]
        if any(mine is not theirs for mine, theirs in zip(new, parts, strict=True)):
            return dict(zip(new[::2], new[1::2], strict=True)) if isinstance(value, dict) else type(value)(new)
    return value
