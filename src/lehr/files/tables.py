"""The one reader of users' tables. Cells stay text: `nan`, `007` and a stray quote are all just names."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from lehr.errors import InputError, advice
from lehr.files.rows import Row, read_rows

log = logging.getLogger(__name__)

_ROWS_SAMPLED = 300
_MOST_ROWS_BEFORE_A_HEADER = 20
_UNIT = re.compile(r"\s*(?:/|\[|\(|_(?=[cm]?m$))\s*([a-zA-Z/]+)[\])]?$")


@dataclass(frozen=True)
class Layout:
    """The columns that a family reads.

    Attributes:
        row_name: what one row is, for messages ("a triple").
        columns: in their usual order, each with the names that headers give it, in lower case, likeliest first.
        cells_may_be_empty: for free text. A row with an empty cell is skipped, and one may begin with "# ".
        guess: the columns' positions in rows that have more cells and no header, if they can be told.
    """

    row_name: str
    columns: Mapping[str, Sequence[str]]
    guess: Callable[[list[list[str]]], list[int] | None] = lambda rows: None
    cells_may_be_empty: bool = False


@dataclass(frozen=True)
class TableOptions:
    """What a user may state outright; None is worked out from the file.

    Attributes:
        columns: for each of the layout's columns, its name in the header or its position from 0.
    """

    delimiter: str | None = None
    header: bool | None = None
    columns: Sequence[str | int] | None = None
    encoding: str | None = None


class TableReader:
    """Iterating gives each data row with the layout's cells, in the layout's order. It can be done once.

    Attributes:
        units: what the header says after each of the layout's columns, as in `x/cm`; or "".
    """

    def __init__(self, rows: Iterable[Row], source: str, layout: Layout, options: TableOptions) -> None:
        if options.columns is not None and len(options.columns) != len(layout.columns):
            raise InputError(f"data.columns must name {len(layout.columns)} columns: {', '.join(layout.columns)}.")
        self.source, self.layout, self.options = source, layout, options
        self._rest = (row for row in rows if any(row[1]))
        self._sample = list(islice(self._rest, _ROWS_SAMPLED))
        if not self._sample:
            raise InputError(f"{source} is empty.")
        self.header: list[str] = []
        self.positions = self._find_header() or self._columns_without_names()
        self.units = [_name_and_unit(self.header[position])[1] if self.header else "" for position in self.positions]

    @classmethod
    def open(cls, path: Path, layout: Layout, options: TableOptions) -> "TableReader":
        return cls(
            read_rows(path, len(layout.columns), options.delimiter, options.encoding), str(path), layout, options
        )

    def __iter__(self) -> Iterator[tuple[int, Sequence[str]]]:
        width, needed, header = self.width, max(self.positions) + 1, self.header
        pick = itemgetter(*self.positions) if len(self.positions) > 1 else lambda cells: (cells[needed - 1],)
        for number, cells in chain(self._sample, self._rest):
            if cells[0][:1] == "#" and self._is_comment(cells):
                continue
            if len(cells) != width and (len(cells) < needed or any(cells[width:])):
                raise self._wrong_width(number, len(cells))
            row = pick(cells)
            if all(row):
                if cells != header:  # files that were joined repeat it
                    yield number, row
            elif not self.layout.cells_may_be_empty:
                raise InputError(
                    f"{self.source}, line {number}: the {list(self.layout.columns)[row.index('')]} is empty."
                )

    def _is_comment(self, cells: list[str]) -> bool:
        """A `#` row is data only if it fills the columns and does not read as prose, as `#1 Hits` may."""
        fills = len(cells) >= self.width and not any(cells[self.width :]) and all(cells[i] for i in self.positions)
        return not fills or (not self.layout.cells_may_be_empty and re.match(r"#(\s|#|$)", cells[0]) is not None)

    def _find_header(self) -> list[int] | None:
        if self.options.header is False:
            return None
        data_rows = 0
        for place, (_, cells) in enumerate(self._sample):
            is_comment = cells[0].startswith("#")
            names = " ".join(cells).lstrip("# ").split() if is_comment and len(cells) == 1 else cells
            names = [name.lstrip("# ") for name in (names[1:] if is_comment and names[:1] == ["#"] else names)]
            if (positions := self._positions_in(names)) is not None:
                if cells[0] == "#" and any(len(row) == len(cells) for _, row in self._sample[place + 1 : place + 2]):
                    names, positions = cells, [position + 1 for position in positions]  # "#" heads a row number
                self.header, self.width, self._sample = names, len(names), self._sample[place + 1 :]
                return positions
            data_rows += not is_comment and sum(map(bool, cells)) >= len(self.layout.columns)
            if data_rows > 2 or (place > _MOST_ROWS_BEFORE_A_HEADER and not is_comment):
                break
        return None

    def _positions_in(self, cells: list[str]) -> list[int] | None:
        """Where the layout's columns are, if these cells are a header."""
        names, stated = [_name_and_unit(cell)[0] for cell in cells], self.options.columns

        def find(aliases: Sequence[str]) -> int | None:
            return next((names.index(alias) for alias in aliases if alias in names), None)

        found = [find(aliases) for aliases in self.layout.columns.values()]
        if stated is not None and (None not in found or any(isinstance(column, str) for column in stated)):
            found = [
                column
                if isinstance(column, int)
                else cells.index(column)
                if column in cells
                else find(_name_and_unit(column)[:1])
                for column in stated
            ]
        positions = [position for position in found if position is not None and 0 <= position < len(cells)]
        return positions if len(set(positions)) == len(self.layout.columns) else None

    def _columns_without_names(self) -> list[int]:
        columns, stated = self.layout.columns, self.options.columns
        self._skip_titles()
        rows = [row for row in self._sample if not row[1][0].startswith("#")] or self._sample
        number, first = rows[0]
        for column in stated or ():
            if isinstance(column, str) and column not in first:
                raise InputError(f"{self.source} has no column named {column}.{advice(column, first)}")
        if self.options.header or number == 0:
            self._sample = self._sample[self._sample.index(rows[0]) + 1 :]
        elif self.options.header is None:
            self._refuse_a_likely_header(number, first, [cells for _, cells in rows[1:]])
        self.width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        if stated is not None:
            if len({column for column in stated if isinstance(column, int) and 0 <= column < self.width}) < len(stated):
                raise InputError(f"data.columns must be names, or distinct positions from 0 to {self.width - 1}.")
            return [int(column) for column in stated]
        if self.width <= len(columns) or not any(any(cells[len(columns) :]) for _, cells in rows):
            self.width = len(columns)
            return list(range(len(columns)))
        if guessed := self.layout.guess([cells for _, cells in rows if len(cells) == self.width]):
            return guessed
        raise InputError(
            f"{self.source}, line {max(number, 1)}: {self.width} columns, and no header that names "
            f"{', '.join(columns)}.\nSay which they are, by name or by position: "
            f"data.columns=[{','.join(map(str, range(len(columns))))}]."
        )

    def _skip_titles(self) -> None:
        """Leading rows of one cell, or that an empty line parts from wider or narrower rows."""
        while len(self._sample) > 1 and len(self.layout.columns) > 1:
            (number, cells), (next_number, next_cells) = self._sample[:2]
            stands_apart = next_number > number + 1 and len(cells) != len(next_cells)
            if cells[0].startswith("#") or not (sum(map(bool, cells)) == 1 or stands_apart):
                return
            if all(sum(map(bool, later)) == 1 for _, later in self._sample):
                return
            log.warning("%s, line %d, is taken for a title, and skipped.", self.source, number)
            del self._sample[0]

    def _refuse_a_likely_header(self, number: int, first: list[str], others: list[list[str]]) -> None:
        """A first row with some usual column names, and no value that occurs again, is unlikely to be data."""
        usual = {alias for aliases in self.layout.columns.values() for alias in aliases if len(alias) > 1}
        if set(first) & set(chain(*others)):
            return
        has_repeating_column = any(5 * len(set(column)) <= len(others) for column in zip(*others, strict=False))
        is_named_as_usual = any(_name_and_unit(cell)[0] in usual for cell in first)
        if has_repeating_column and not is_named_as_usual and all(cell[:1].isalpha() for cell in first):
            log.warning("%s, line %d, is read as data. If it is a header, set data.header=true.", self.source, number)
        if is_named_as_usual:
            raise InputError(
                f"{self.source}, line {number}, looks like a header, but does not name "
                f"{', '.join(self.layout.columns)}.\n"
                f"Name its columns in that order, as in data.columns=[{','.join(first[: len(self.layout.columns)])}]. "
                "If it is data, set data.header=false."
            )

    def _wrong_width(self, line: int, found: int) -> InputError:
        wanted = f"{self.layout.row_name} has {self.width} ({', '.join(self.layout.columns)})"
        return InputError(
            f"{self.source}, line {line}: {found} column{'s' * (found != 1)}, but "
            f"{wanted if self.width == len(self.layout.columns) else f'the other rows have {self.width}'}.\n"
            "If a value holds the delimiter, quote it, or set data.delimiter. Start a line with # to skip it."
        )


def _name_and_unit(cell: str) -> tuple[str, str]:
    unit = _UNIT.search(cell[-40:])
    name = cell[: len(cell) - len(unit[0])] if unit else cell
    return re.sub(r"[\s_:?.-]", "", name).casefold(), unit[1].casefold() if unit else ""
