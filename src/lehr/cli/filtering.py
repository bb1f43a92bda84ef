"""Choosing and ordering runs by their config keys and metrics, for `lehr runs`."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lehr.errors import InputError
from lehr.storage.listing import Listed
from lehr.values import flatten, spelled

CONDITION = re.compile(r"([^=!<>]+)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def values_of(run: Listed) -> dict[str, Any]:
    """What a condition, `--sort` and `--show` can name. `model=` is as in `lehr train`."""
    own = {"path": str(run.path), "status": run.status, "step": run.step}
    return ({"model": run.config["name"]} if "name" in run.config else {}) | flatten(run.config) | run.metrics | own


def parse_condition(condition: str) -> tuple[str, Callable[[Any], bool]]:
    """The key that a condition such as `val/mrr>0.3` names, and the test of its value."""
    key, sign, text = (part.strip() for part in CONDITION.findall(condition)[0])
    if sign not in _ORDERS:
        options = [text] if text.startswith("[") else [text, *text.split(",")]
        return key, lambda value: any(_equals(value, option) for option in options) != (sign == "!=")
    try:
        bound = float(text)
    except ValueError:
        raise InputError(f"{condition}: {sign} needs a number.") from None
    return key, lambda value: type(value) in (int, float) and _ORDERS[sign](value, bound)


def _equals(value: Any, text: str) -> bool:
    """1e-3 is 0.001, and a stored path is absolute though it was typed relative."""
    if type(value) in (int, float):
        with suppress(ValueError):
            return value == float(text)
    if isinstance(value, list):
        items = [item.strip() for item in text[1:-1].split(",") if item] if text.startswith("[") else None
        if items is None:
            return any(_equals(each, text) for each in value)
        return len(items) == len(value) and all(map(_equals, value, items))
    return spelled(value) == text or (bool(text) and value == str(Path(text).absolute()))


def sorted_runs(runs: Sequence[Listed], key: str, reverse: bool) -> list[Listed]:
    """Runs that lack the value come last either way. Those of different monitored metrics are kept apart."""

    def rank(run: Listed) -> tuple[Any, ...] | None:
        name, mode = run.monitor
        if key == "age":
            return (-run.started.timestamp(),) if run.started else None
        if key == "metric":
            return (name, run.metrics[name] * (-1 if mode == "max" else 1)) if name in run.metrics else None
        if (value := values_of(run).get(key)) is None:
            return None
        is_better_high = mode == "max" and key in run.metrics and key.partition("/")[2] == str(name).partition("/")[2]
        return (0, -value if is_better_high else value) if type(value) in (int, float) else (1, spelled(value))

    ranks = {run.path: rank(run) for run in runs}
    ranked = sorted((run for run in runs if ranks[run.path]), key=lambda run: ranks[run.path] or (), reverse=reverse)
    return ranked + [run for run in runs if not ranks[run.path]]
