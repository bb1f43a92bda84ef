"""A table's label cells as targets: one label, several labels, or a number."""

import ast
import json
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from lehr.errors import InputError, TwoReadings, advice
from lehr.files.tables import NUMBER
from lehr.tasks.text.documents import Document

log = logging.getLogger(__name__)

Kind: TypeAlias = Literal["single", "multiple", "number"]

_FLAGS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
_GAPS = ("na", "n/a", "#n/a", "<na>", "nan", "null")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class Row(NamedTuple):
    place: str
    document: Document
    cells: Sequence[str]
    """One, or one for each label."""


@dataclass(frozen=True)
class LabelReader:
    """Turns rows' label cells into targets.

    Attributes:
        flag_columns: the labels' names, if each has a column of its own.
        lists_flags: whether cells are like [0, 1, 0].
    """

    kind: Kind
    separator: str | None = None
    flag_columns: Sequence[str] = ()
    lists_flags: bool = False

    @classmethod
    def of(cls, rows: Sequence[Row], kind: Kind | None, separator: str | None, flags: Sequence[str]) -> "LabelReader":
        if (flags or separator) and kind not in (None, "multiple"):
            raise InputError(
                f"data.kind={kind}, but data.label_{'field' if flags else 'separator'} is for several labels."
            )
        if flags and separator:
            raise InputError("data.label_separator does nothing, since each label has a column of its own.")
        cells = [row.cells[0] for row in rows if row.cells[0]]
        kind = "multiple" if flags or separator else kind or _kind_of(cells)
        return cls(kind, separator, flags, kind == "multiple" and _are_lists_of_flags(cells))

    def has_target(self, row: Row) -> bool:
        return self.kind == "multiple" or bool(row.cells[0])

    def names(self, rows: Sequence[Row]) -> list[str]:
        if self.kind == "number" or self.flag_columns:
            return list(self.flag_columns)
        names = {name for row in rows for name in self._labels(row)}
        return sorted(names, key=lambda name: (len(name) if name.isdecimal() else math.inf, name))

    def targets(self, rows: Sequence[Row], names: Sequence[str]) -> Tensor:
        if self.kind == "number":
            return torch.tensor([_number(row) for row in rows], dtype=torch.float32)
        ids, pairs = {name: id_ for id_, name in enumerate(names)}, []
        for number, row in enumerate(rows):
            for name in self._labels(row):
                if name not in ids:
                    raise InputError(f"{row.place}: the run knows no label {name!r:.100}.{advice(name, names)}")
                pairs.append((number, ids[name]))
        numbers, labels = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        if self.kind == "single":
            return labels.contiguous()
        return torch.zeros(len(rows), len(names), dtype=torch.bool).index_put_((numbers, labels), torch.tensor(True))

    def _labels(self, row: Row) -> Iterable[str]:
        if self.flag_columns:
            return [name for name, cell in zip(self.flag_columns, row.cells, strict=True) if _flag(cell, name, row)]
        (cell,) = row.cells
        if self.kind == "single":
            return [_as_name(cell)]
        parts = listed if (listed := _as_list(cell)) is not None else cell.split(self.separator or ",")
        names = [_as_name(part.strip()) for part in parts if part.strip()]
        if self.lists_flags:
            return [str(at) for at, flag in enumerate(names) if _FLAGS[flag.casefold()]]
        if listed and all(re.fullmatch(r"0\.\d+", name) for name in names):
            raise InputError(f"{row.place}: {cell:.100} looks like shares. A list must hold labels, or 0 and 1.")
        return names


def warn_of_doubtful(names: Sequence[str], kind: Kind) -> None:
    spellings, known = Counter(name.casefold() for name in names), set(names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        log.warning("Labels that differ only in case are kept apart: %s.", ", ".join(sorted(alike, key=str.lower)[:6]))
    if gaps := [name for name in names if name.casefold() in _GAPS]:
        log.warning("%s is taken for a label. If it marks a missing one, leave those cells empty.", gaps[0])
    for sign in ",;|" if kind == "single" else "":
        if joined := [name for name in names if sign in name and known >= set(map(str.strip, name.split(sign)))]:
            log.warning(
                "%r is taken for one label. If it is several, set \"data.label_separator='%s'\".", joined[0], sign
            )


def _kind_of(cells: Sequence[str]) -> Kind:
    """Whole numbers are labels, as ratings and class ids are."""
    if 2 * sum(_as_list(cell) is not None for cell in cells) > len(cells):
        return "multiple"
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell) and cell.count(".") < 2]
    if 10 * len(numbers) < 9 * len(cells):  # a few that are not, such as "n/a", are then named as faults
        return "single"
    if with_comma := next((cell for cell in numbers if "," in cell), None):
        readings = {"data.kind=number": "it has a decimal comma", "data.kind=multiple": "it lists several labels"}
        raise TwoReadings(f"the label {with_comma}", readings)
    return "number" if any(re.search(r"[.eE]", _as_name(cell)) for cell in numbers) else "single"


def _as_name(cell: str) -> str:
    """pandas writes 7 as 7.0 in a column that has a gap, and NumPy as 7. in a list."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", unicodedata.normalize("NFC", cell))


def _as_list(cell: str) -> list[str] | None:
    """As JSON, Python and people write one, or as NumPy does, without commas."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    inside = cell[1:-1].strip()
    if inside and not _QUOTED.sub("", inside).strip(", \n"):
        with suppress(ValueError, SyntaxError):
            return [json.loads(item) if item[0] == '"' else ast.literal_eval(item) for item in _QUOTED.findall(inside)]
    is_spaced = all(NUMBER.fullmatch(word) or word.casefold() in _FLAGS for word in inside.split())
    return inside.split() if is_spaced and "," not in inside else [item.strip() for item in inside.split(",")]


def _are_lists_of_flags(cells: Sequence[str]) -> bool:
    lists = [_as_list(cell) or () for cell in set(cells)]
    lengths, items = set(map(len, lists)), {_as_name(item).casefold() for each in lists for item in each}
    return len(lengths) == 1 and min(lengths) > 1 and items <= {"0", "1", "true", "false"}


def _flag(cell: str, name: str, row: Row) -> bool:
    if (flag := _FLAGS.get(_as_name(cell).casefold())) is None:
        raise InputError(f"{row.place}: {name} is {cell!r:.100}, but a label's own column must hold 0 or 1.")
    return flag


def _number(row: Row) -> float:
    cell = row.cells[0]
    if re.fullmatch(r"[-−]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(f"{row.place}: the comma in {cell} may part thousands or decimals. Save numbers without one.")
    with suppress(ValueError):
        if abs(number := float(cell.replace("−", "-").replace(",", "."))) < 1e30:
            return number
    raise InputError(f"{row.place}: {cell!r:.100} is not a number. If these are labels, set data.kind=single.")
