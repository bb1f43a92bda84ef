"""Kinds of agent, such as pedestrian, cyclist and car, from a file's class column."""

import functools
import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence

from lehr.errors import InputError, advice
from lehr.files.tables import TableReader, name_and_unit
from lehr.tasks.trajectory.recording import Recording

log = logging.getLogger(__name__)

UNKNOWN = "unknown"

_MOST_KINDS = 32
_OR_AUTO = "\nWith data.class_column=auto, a file may have its classes under a usual heading, or have none."
_HEADINGS = ("class classname agentclass objectclass kind agenttype objecttype", "type category classid cls", "label")


def column_in(table: TableReader, column: int | str | None) -> int | None:
    """The position of the class column. "auto" is the one that the header names as such, if there is just one."""
    names = [name_and_unit(name)[0] for name in table.header]
    if column == "auto":
        unused = [(at, name) for at, name in enumerate(names) if at not in table.positions]
        tiers = ([at for at, name in unused if name in tier.split()] for tier in _HEADINGS)
        if len(found := next(filter(None, tiers), [])) > 1:
            choices = table.columns_used(found)
            log.warning(
                "In %s the class may be any of %s, so none is used. Set data.class_column.", table.path, choices
            )
        return found[0] if len(found) == 1 else None
    if isinstance(column, str) and column.isdecimal() and column not in table.header:
        column = int(column)
    if isinstance(column, str):
        found = [at for at, name in enumerate(table.header) if name == column]
        if not (found := found or [at for at, name in enumerate(names) if name == name_and_unit(column)[0]]):
            hint = advice(column, table.header) if table.header else " It has no header, so give a position from 0."
            raise InputError(f"data.class_column={column}: {table.path} has no such column.{hint}{_OR_AUTO}")
        column = found[0]
    if column is not None and (column in table.positions or not 0 <= column < table.width):
        raise InputError(
            f"data.class_column must be one of the {table.width} columns of {table.path}, by name or by position "
            f"from 0, and not its frame, id, x or y. It is {column}.{_OR_AUTO}"
        )
    return column


@functools.lru_cache(maxsize=1024)
def plainly(cell: str) -> str:
    """`Car`, `"car"` and `car` are one kind, and so are 2 and the 2.0 that pandas writes beside empty cells."""
    name = unicodedata.normalize("NFKC", cell).strip('" \t').casefold().removesuffix(".0")
    return "" if name in (UNKNOWN, "nan", "na", "n/a") else name


def counted(recordings: Sequence[Recording]) -> Counter[str]:
    """How many positions each kind has."""
    return Counter(kind for each in recordings if each.kinds is not None for kind in each.kinds if kind)


def learnt_from(recordings: Sequence[Recording], column: int | str | None) -> tuple[str, ...]:
    """The kinds that a model is to learn. A single kind tells it nothing, so that gives none."""
    if len(names := sorted(counted(recordings))) <= _MOST_KINDS:
        if len(names) < 2 and column not in (None, "auto"):
            log.warning("data.class_column=%s has fewer than two classes in training, so it is not used.", column)
        return tuple(names) * (len(names) > 1)
    problem = f"has {len(names):,} values, and Lehr takes at most {_MOST_KINDS} classes"
    if column != "auto":
        raise InputError(f"data.class_column={column} {problem}.")
    log.warning("The column that is headed as a class %s. It is not used.", problem)
    return ()


def warn_of_new(recordings: Sequence[Recording], known: Sequence[str]) -> None:
    if known and (new := sorted(counted(recordings).keys() - set(known))):
        log.warning("Training had no class %.200s, so it counts as %s.", ", ".join(new), UNKNOWN)
    if known and (without := [each.name for each in recordings if each.kinds is None]):
        log.warning(
            "%.200s has no class column, so its agents count as %s.", ", ".join(dict.fromkeys(without)), UNKNOWN
        )
