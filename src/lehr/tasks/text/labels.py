"""A table's label cells as targets: one label, several labels, or a number."""

import ast
import logging
import math
import re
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


class Row(NamedTuple):
    place: str
    document: Document
    cells: Sequence[str]
    """One, or one for each label."""


@dataclass(frozen=True)
class LabelReader:
    """`flag_columns` names the labels, if each has a column of its own."""

    kind: Kind
    separator: str | None = None
    flag_columns: Sequence[str] = ()

    @classmethod
    def of(cls, rows: Sequence[Row], kind: Kind | None, separator: str | None, flags: Sequence[str]) -> "LabelReader":
        if (flags or separator) and kind not in (None, "multiple"):
            raise InputError(
                f"data.kind={kind}, but data.label_{'field' if flags else 'separator'} is for several labels."
            )
        if flags and separator:
            raise InputError("data.label_separator does nothing, since each label has a column of its own.")
        cells = [row.cells[0] for row in rows if row.cells[0]]
        return cls("multiple" if flags or separator else kind or _kind_of(cells), separator, flags)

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
        return [_as_name(part.strip()) for part in parts if part.strip()]


def warn_of_doubtful(names: Sequence[str], kind: Kind) -> None:
    spellings, known = Counter(name.casefold() for name in names), set(names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        log.warning("Labels that differ only in case are kept apart: %s.", ", ".join(sorted(alike, key=str.lower)[:6]))
    for sign in ",;|" if kind == "single" else "":
        if joined := [name for name in names if sign in name and known >= set(map(str.strip, name.split(sign)))]:
            log.warning(
                "%r is taken for one label. If it is several, set \"data.label_separator='%s'\".", joined[0], sign
            )


def _kind_of(cells: Sequence[str]) -> Kind:
    """Whole numbers are labels, as ratings and class ids are."""
    if cells and all(_as_list(cell) is not None for cell in cells):
        return "multiple"
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell) and cell.count(".") < 2]
    if 10 * len(numbers) < 9 * len(cells):  # a few that are not, such as "n/a", are then named as faults
        return "single"
    if with_comma := next((cell for cell in numbers if "," in cell), None):
        readings = {"data.kind=number": "it has a decimal comma", "data.kind=multiple": "it lists several labels"}
        raise TwoReadings(f"the label {with_comma}", readings)
    return "number" if any(re.search(r"[.eE]", _as_name(cell)) for cell in numbers) else "single"


def _as_name(cell: str) -> str:
    """pandas writes 7 as 7.0 in a column that has a gap."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def _as_list(cell: str) -> list[str] | None:
    """As JSON, Parquet and pandas give one."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return [
                str(item) for item in ast.literal_eval(re.sub(r"(?<=')\s+(?=')", ",", cell))
            ]  # NumPy's has no commas
    return None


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
