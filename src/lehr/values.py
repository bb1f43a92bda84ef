"""A resolved config is nested dictionaries of plain values; its keys are written with dots."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

Config: TypeAlias = dict[str, Any]

OBJECT = "<object "
"""How a stored config begins to name what it cannot hold."""
RUN = "<run>"
"""How it names the run's own folder."""


PATH_KEYS = ("run_dir", "path", "out", "pretrained", "first_stage", "tokenizer", "ckpt_path", "init_from")
"""The last parts of the keys that hold paths."""


class Unquoted(str):
    """Text that was typed in quotes. They may be part of a name, as of an RDF literal's."""

    as_typed: str


def name_among(name: str, names: Container[str]) -> str:
    """The name with the quotes that it was typed in, if `names` has it so, and otherwise without."""
    return name.as_typed if isinstance(name, Unquoted) and name.as_typed in names else name


def escaped(value: Any) -> Any:
    """The value with each `${` escaped, so that OmegaConf does not resolve it again."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def looks_interpolated(key: str, value: Any) -> bool:
    """Whether a resolved value holds `${` by mistake. Only a path may hold it."""
    is_path = key.rpartition(".")[2] in PATH_KEYS or (isinstance(value, str) and PurePath(value).is_absolute())
    return "${" in str(value) and not is_path


def with_place_named(text: str, folder: str, name: str) -> str:
    """The text with `name` in place of the folder, wherever a path begins with it."""
    return re.sub(rf"(?<![\w.-]){re.escape(folder)}(?=[/\\]|$)", name, text)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def with_value(config: Config, key: str, value: Any) -> Config:
    name, _, rest = key.partition(".")
    return config | {name: with_value(config.get(name) or {}, rest, value) if rest else value}


def is_under(key: str, sections: Iterable[str]) -> bool:
    """Whether `key` is one of `sections`, or inside one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def differences(old: Config, new: Config, ignoring: Iterable[str] = ()) -> dict[str, tuple[Any, Any]]:
    """The keys whose values differ, each with its old and new value."""
    before, after, ignored = flatten(old), flatten(new), tuple(ignoring)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after if not is_under(key, ignored)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def spelled(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def amount(number: float, noun: str) -> str:
    """Such as "1 frame" and "1,200 frames", for a message."""
    return f"{number:{',' if isinstance(number, int) else 'g'}} {noun}{'s' * (number != 1)}"


def described(value: Any) -> Any:
    """Any value as one that a stored config holds. An object is named by its class, which is the same in each run."""
    if isinstance(value, Mapping):
        return {str(key): described(item) for key, item in value.items()}
    if isinstance(value, str | PurePath):
        return str(value).replace("${", "$ {")
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Sequence) and len(value) <= 100:
        return list(map(described, value))
    if isinstance(value, partial):
        return described({"function": value.func} | value.keywords)
    if getattr(value, "shape", None) == ():
        return value.item()
    return f"{OBJECT}{getattr(value, '__qualname__', type(value).__qualname__)}>"
