"""The rows of a table, the objects of JSON or the lines of plain text, with the places of the wanted columns."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lehr.errors import InputError, advice
from lehr.files.folders import kind_of
from lehr.files.rows import TableOptions
from lehr.files.tables import Layout, TableReader, name_and_unit
from lehr.files.text import read_lines
from lehr.tasks.text.documents import TABLES, DocumentReader, without_surrogates

TEXT_NAMES = (
    "text",
    "sentence sentence1 text1 texta premise question1",
    "review tweet message comment content body query question utterance document",
)
SECOND_NAMES = ("second textpair sentence2 text2 textb hypothesis question2",)

_Entries = Iterable[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Column:
    """`stated` is the value of the user's `key`: a name, a position from 0, or None for one of the `usual` names."""

    role: str
    key: str
    stated: str | int | None
    usual: Sequence[str] = ()

    @property
    def tiers(self) -> Sequence[str]:
        return (name_and_unit(self.stated)[0],) if isinstance(self.stated, str) else self.usual


class Records:
    """Iterating gives each row's place, for messages, and all its cells. It can be done once.

    Attributes:
        is_named: whether the file's own names gave the columns.
        doubtful_row: a table's first row, if it is data only for want of a sign that it is a header.
    """

    def __init__(self, path: Path, columns: Sequence[Column], options: TableOptions) -> None:
        self.path, self.columns, self.is_named, self.blank_lines = path, columns, True, 0
        self.doubtful_row: Sequence[str] = ()
        self.positions: Sequence[int]
        self._rows: Iterator[tuple[str, Sequence[str]]]
        is_table = kind_of(path) in TABLES or options.delimiter is not None or options.header is not None
        entries = partial(DocumentReader(encoding=options.encoding).json_entries, path)
        if not is_table and (first_pass := entries()) is not None:
            self._open_json(first_pass, entries() or ())
        elif is_table or len(columns) > 1 or columns[0].stated is not None or self._has_a_header(options.encoding):
            self._open_table(options)
        else:
            self.header, self.positions, self.is_named = [columns[0].role], [0], False
            self._rows = self._lines(options.encoding)

    def __iter__(self) -> Iterator[tuple[str, Sequence[str]]]:
        return self._rows

    @property
    def names(self) -> list[str]:
        return [self.header[at] for at in self.positions]

    def _lines(self, encoding: str | None) -> Iterator[tuple[str, Sequence[str]]]:
        """`blank_lines` counts only those that have text below them."""
        previous = 0
        for number, line in enumerate(read_lines(self.path, encoding), start=1):
            if line.strip():
                self.blank_lines, previous = self.blank_lines + number - previous - 1, number
                yield f"{self.path}, line {number}", [line.strip()]

    def _has_a_header(self, encoding: str | None) -> bool:
        names = {name_and_unit(cell)[0] for cell in next(iter(read_lines(self.path, encoding)), "").split("\t")}
        return len(names) > 1 and not names.isdisjoint(" ".join(self.columns[0].usual).split())

    def _open_json(self, first_pass: _Entries, entries: _Entries) -> None:
        self.header = list(dict.fromkeys(key for _, entry in first_pass for key in entry))
        if not self.header:
            raise InputError(f"{self.path} is empty.")
        self.positions = [self._key_for(column) for column in self.columns]
        self._rows = ((place, [_cell(entry.get(key)) for key in self.header]) for place, entry in entries)

    def _key_for(self, column: Column) -> int:
        if isinstance(column.stated, int):
            raise InputError(f"{self.path} is JSON, so data.{column.key} must be one of {', '.join(self.header):.200}.")
        if column.stated in self.header:
            return self.header.index(str(column.stated))
        for tier in column.tiers:
            if len(found := [at for at, key in enumerate(self.header) if name_and_unit(key)[0] in tier.split()]) == 1:
                return found[0]
        name = str(column.stated or column.role)
        raise InputError(f"{self.path} has no field named {name}; set data.{column.key}.{advice(name, self.header)}")

    def _open_table(self, options: TableOptions) -> None:
        stated = [column.stated for column in self.columns if column.stated is not None]
        if len(stated) == len(self.columns):
            options = replace(options, columns=stated)
        elif any(isinstance(each, int) for each in stated):
            keys = " and ".join(f"data.{column.key}" for column in self.columns if column.stated is None)
            raise InputError(f"a column is given by its position, so {keys} must be given too.")
        layout = Layout("a row", {column.role: column.tiers for column in self.columns}, is_text=True)
        try:
            table = TableReader(self.path, layout, options)
        except InputError as error:
            raise InputError(self._in_own_keys(str(error))) from None
        for column in self.columns if not table.is_named else ():
            if isinstance(column.stated, str):  # the columns were taken in their usual order
                first = table.header or table.sample[0][1]
                raise InputError(self._lacking(column, first))
        roles = dict(zip(table.positions, (column.role for column in self.columns), strict=True))
        self.header = table.header or [roles.get(at, f"column {at}") for at in range(table.width)]
        self.positions, self.is_named, self._rows = table.positions, table.is_named, self._table_rows(table)
        if not table.header and options.header is None:
            self.doubtful_row = table.sample[0][1]

    def _table_rows(self, table: TableReader) -> Iterator[tuple[str, Sequence[str]]]:
        """Empty cells between other rows are a row too: that is how pandas writes a missing text."""
        for number, cells in table.whole_rows():
            while table.empty_rows and table.empty_rows[0] < number:
                if (line := table.empty_rows.popleft()) > table.header_line:
                    yield f"{self.path}, line {line}", [""] * table.width
            yield f"{self.path}, line {number}", cells

    def _lacking(self, column: Column, names: Sequence[str]) -> str:
        if column.stated not in names:
            return f"{self.path} has no column named {column.stated}.{advice(str(column.stated), names)}"
        keys = " and ".join(f"data.{each.key}" for each in self.columns if each.stated is None)
        return f"{self.path} has the columns {', '.join(names):.200}. Set {keys} too."

    def _in_own_keys(self, message: str) -> str:
        """The reader's advice names `data.columns`, where text has a key for each column."""

        def keys(found: re.Match[str]) -> str:
            pairs = zip(self.columns, found[1].split(","), strict=False)
            return " ".join(f"data.{column.key}={name.strip()}" for column, name in pairs)

        every = ", ".join(dict.fromkeys(f"data.{column.key}" for column in self.columns))
        return re.sub(r"data\.columns=\[(.*?)\]", keys, message).replace("data.columns", every)


def _cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=float)
    return "" if value is None else without_surrogates(str(value))
