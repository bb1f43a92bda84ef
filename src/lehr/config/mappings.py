"""Overrides that Python gives as a mapping, as the KEY=VALUE arguments that mean exactly those values."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lehr.config.overrides import Override, typed
from lehr.errors import InputError
from lehr.values import escaped

Overrides = str | Mapping[str, Any]

_KEY = re.compile(r"(\+{0,2}|~)[\w/-]+([.@][\w/-]+)*")


def as_arguments(overrides: Iterable[Overrides]) -> list[str]:
    arguments = []
    for override in overrides:
        if isinstance(override, Mapping):
            arguments += [f"{key}={_spelling(key, value)}" for key, value in _leaves(override)]
        elif isinstance(override, str):
            arguments.append(override)
        else:
            raise InputError(f"an override is KEY=VALUE or a mapping, not a {type(override).__name__}.")
    return arguments


def as_grid(grid: Mapping[str, Any]) -> list[str]:
    """The arguments of a sweep that tries these values for each key."""
    arguments = []
    for key, values in _leaves(grid):
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
            raise InputError(f"the grid's {key} needs a list of values, not {values!r}.")
        arguments.append(f"{key}={','.join(_spelling(key, value, is_alone=not listed[1:]) for value in listed)}")
    return arguments


def _leaves(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. A mapping whose keys are no config's, such as numbers, is one value."""
    for name, value in mapping.items():
        if not _is_key(name):
            raise InputError(f"{name!r} is not a key, such as optimizer.lr.")
        if isinstance(value, Mapping) and value and all(map(_is_key, value)):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_key(name: Any) -> bool:
    return isinstance(name, str) and bool(_KEY.fullmatch(name))


def _spelling(key: str, value: Any, is_alone: bool = True) -> str:
    """The plainest text that is read back as the value. A path's backslashes are not escapes, unlike Hydra's."""
    value = escaped(_plain(key, value))
    spellings = [_typed(value)]
    if isinstance(value, str):
        is_word = re.fullmatch(r"[\w./-]+", value, re.ASCII)
        spellings = [value] * bool(is_word) + spellings + ["'" + value.replace("'", r"\'") + "'"] * is_alone
    for spelling in spellings:
        override = Override.parse(f"{key}={spelling}")
        read = override.value if isinstance(value, str) else override.parsed_value
        if override.sweep is None and repr(read) == repr(value):
            return spelling
    raise InputError(f"{key}: Hydra's grammar cannot hold the value {value!r}. Put it into a config file.")


def _typed(value: Any) -> str:
    """As `typed`, but a mapping's keys have their punctuation escaped, since Hydra takes no quotes around them."""
    if isinstance(value, dict):
        names = (re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", str(name)) for name in value)
        return "{" + ",".join(f"{name}:{_typed(item)}" for name, item in zip(names, value.values(), strict=True)) + "}"
    return f"[{','.join(map(_typed, value))}]" if isinstance(value, list) else typed(value)


def _plain(key: str, value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(key, item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(key, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (str, bool, int, float):
        return value
    raise InputError(f"{key}: a config holds text, numbers, lists and mappings, not a {type(value).__name__}.")
