"""The one reader of users' tables. Cells stay text: `nan`, `007` and a stray quote are all just names."""

import logging
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import TypeAlias

from lehr.errors import InputError, TwoReadings, advice
from lehr.files.rows import Row, TableOptions, read_rows
from lehr.values import amount, spelled

log = logging.getLogger(__name__)

Cells: TypeAlias = list[list[str]]
Positions: TypeAlias = Sequence[int]

NUMBER = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_UNIT = re.compile(r"\s*(?:/|\[|\(|_(?=[cm]?m$))\s*([a-zA-Z/]+)[\])]?$")


@dataclass(frozen=True)
class Layout:
    """The columns that a family reads.

    Attributes:
        row_name: what one row is, for messages ("a triple").
        columns: in their usual order, each with the names that headers give it. The names in one text are equally
            good, and beat those of a later text.
        likely: of the ways to read a header, those that its names leave open.
        known: the positions to read in rows that have more cells and no header, if their format is a known one.
        is_text: a row with an empty cell is skipped, and one may begin with "# ".
    """

    row_name: str
    columns: Mapping[str, Sequence[str]]
    likely: Callable[[list[Positions], list[str]], list[Positions]] = lambda readings, names: readings
    known: Callable[[Cells], Positions | None] = lambda rows: None
    is_text: bool = False
    has_numbers: bool = False


class TableReader:
    """Iterating gives each data row with the layout's cells, in the layout's order. It can be done once.

    `empty_rows` gathers the lines that have cells, all of them empty, as far as the file has been read.
    """

    def __init__(self, path: Path, layout: Layout, options: TableOptions) -> None:
        if options.columns is not None and len(options.columns) != len(layout.columns):
            raise InputError(f"data.columns must name {len(layout.columns)} columns: {', '.join(layout.columns)}.")
        self.path, self.layout, self.options, self.header = path, layout, options, list[str]()
        self.rows = read_rows(path, len(layout.columns), options, self._is_telling)
        self.header_line, self.empty_rows, self._rest = 0, deque[int](), self._filled_rows()
        self.sample = list(islice(self._rest, 300))
        if not self.sample:
            raise InputError(f"{path} is empty.")
        self.is_named = (positions := self._find_header()) is not None
        self.positions = positions or self._columns_without_names()

    def __iter__(self) -> Iterator[tuple[int, Sequence[str]]]:
        return self.rows_with()

    def rows_with(self, extra: int | None = None) -> Iterator[tuple[int, Sequence[str]]]:
        """In place of iterating: each row also has its cell at the position `extra`, which may be empty."""
        for number, cells in self.whole_rows():
            if all(row := [cells[position] for position in self.positions]):
                yield number, row if extra is None else [*row, cells[extra]]
            elif not self.layout.is_text:
                name = [*self.layout.columns, "cell"][min(row.index(""), len(self.layout.columns))]
                raise InputError(f"{self.path}, line {number}: the {name} is empty.")

    def whole_rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        """In place of iterating: each data row with all its `width` cells, of which any may be empty."""
        width, needed = self.width, max(self.positions) + 1
        for number, cells in chain(self.sample, self._rest):
            if (cells[0][:1] == "#" and self._is_comment(cells)) or cells == self.header:  # joined files repeat it
                continue
            if len(cells) != width and (len(cells) < needed or any(cells[width:])):
                wanted = f"{self.layout.row_name} has {width} ({', '.join(self.layout.columns)})"
                raise InputError(
                    f"{self.path}, line {number}: {amount(len(cells), 'column')}, but "
                    f"{wanted if width == len(self.layout.columns) else f'the other rows have {width}'}.\n"
                    "If a value holds the delimiter, quote it, or set data.delimiter. Start a line with # to skip it."
                )
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]

    def columns_used(self, positions: Positions | None = None) -> str:
        return ", ".join(self.header[at] if self.header else f"column {at}" for at in positions or self.positions)

    def _filled_rows(self) -> Iterator[Row]:
        for row in self.rows:
            if any(row[1]):
                yield row
            elif row[1]:
                self.empty_rows.append(row[0])

    def _is_telling(self, cells: list[str]) -> bool:
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells) * self.layout.has_numbers
        return numbers >= max(len(cells), len(self.layout.columns)) - 1 > 0 or bool(self._readings(cells))

    def _is_comment(self, cells: list[str]) -> bool:
        """A `#` row is data only if it fills the columns and does not read as prose, as `#1 Hits` may."""
        if len(cells) < self.width or any(cells[self.width :]):
            return True
        signs = (not all(cells[at] for at in self.positions), re.match(r"#(\s|#|$)", cells[0]) is not None)
        return all(signs) if self.layout.is_text else any(signs)

    def _find_header(self) -> Positions | None:
        data_rows = 0
        for place, (number, cells) in enumerate(self.sample if self.options.header is not False else ()):
            is_comment, below = cells[0].startswith("#"), self.sample[place + 1 : place + 2]
            names = " ".join(cells).lstrip("# ").split() if is_comment and len(cells) == 1 else cells
            if cells[0] != "#" or [len(row) for _, row in below] != [len(cells)]:  # where "#" heads a row number
                names = [name.lstrip("# ") for name in (names[1:] if is_comment and names[:1] == ["#"] else names)]
            if readings := self._readings(names):
                self.header, self.width, self.sample = names, len(names), self.sample[place + 1 :]
                self.header_line = number
                return self._one_of(readings, number)
            data_rows += not is_comment and sum(map(bool, cells)) >= len(self.layout.columns)
            if data_rows > 2 or (place > 20 and not is_comment):
                break
        return None

    def _readings(self, cells: list[str]) -> list[Positions]:
        """Where the layout's columns may be, if these cells are a header."""
        names, stated = [name_and_unit(cell)[0] for cell in cells], self.options.columns

        def places(*tiers: str) -> list[int]:
            found = ([at for alias in tier.split() for at, name in enumerate(names) if name == alias] for tier in tiers)
            return next(filter(None, found), [])

        found = [places(*tiers) for tiers in self.layout.columns.values()]
        if stated is not None and self.layout.is_text:  # elsewhere, "question" or "review" may well be a label
            found = [[at for at in each if at == column] for each, column in zip(found, stated, strict=True)]
        if stated is not None and (all(found) or any(isinstance(column, str) for column in stated)):
            exact = [[at for at, cell in enumerate(cells) if column in (at, cell)] for column in stated]
            found = [at or places(name_and_unit(str(column))[0]) for at, column in zip(exact, stated, strict=True)]
        return [reading for reading in islice(product(*found), 100) if len(set(reading)) == len(found)]

    def _one_of(self, readings: list[Positions], line: int) -> Positions:
        names = [name_and_unit(name)[0] for name in self.header]
        if len(readings := readings if self.options.columns else self.layout.likely(readings, names)) > 1:
            choices = {f"data.columns={spelled(each)}": f"it reads {self.columns_used(each)}" for each in readings}
            raise TwoReadings(f"the header of {self.path}, in line {max(line, 1)},", choices)
        return readings[0]

    def _columns_without_names(self) -> Positions:
        columns, stated = self.layout.columns, self.options.columns
        while len(self.sample) > 1 and len(columns) > 1 and self._starts_with_title():
            log.warning("%s, line %d, is taken for a title, and skipped.", self.path, self.sample.pop(0)[0])
        rows = [row for row in self.sample if not row[1][0].startswith("#")] or self.sample
        (number, first), others = rows[0], [cells for _, cells in rows[1:]]
        for column in (column for column in stated or () if isinstance(column, str) and column not in first):
            raise InputError(f"{self.path} has no column named {column}.{advice(column, first)}")
        self.width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        start = int(first[0] == "" and self.width > len(columns))  # pandas' index
        if stated is None and not start:
            stated = self.layout.known([row for _, row in rows if len(row) == self.width > len(columns)])
        has_more = self.width > start + len(columns) and any(any(row[start + len(columns) :]) for _, row in rows)
        if stated is None and has_more:
            raise InputError(
                f"{self.path}, line {max(number, 1)}: {self.width} columns, and no header that names "
                f"{', '.join(columns)}. Its first row is {first!s:.300}.\n"
                f"Say which they are, by name or by position from 0: data.columns=[{','.join(columns).upper()}]."
            )
        is_header = self.options.header or number == 0  # as in Parquet
        if is_header or (self.options.header is None and (start or self._is_header(number, first, others))):
            self.header, self.header_line = first + [""] * (self.width - len(first)), number
            del self.sample[: self.sample.index(rows[0]) + 1]
        if stated is None:
            self.width = start + len(columns)
            return range(start, self.width)
        if len({column for column in stated if isinstance(column, int) and 0 <= column < self.width}) < len(stated):
            raise InputError(f"data.columns must be names, or distinct positions from 0 to {self.width - 1}.")
        return [int(column) for column in stated]

    def _starts_with_title(self) -> bool:
        """A row of one cell, or one that an empty line parts from wider or narrower rows."""
        (number, cells), (next_number, next_cells) = self.sample[:2]
        stands_apart = sum(map(bool, cells)) == 1 or (next_number > number + 1 and len(cells) != len(next_cells))
        return stands_apart and cells[0][:1] != "#" and any(sum(map(bool, later)) > 1 for _, later in self.sample)

    def _is_header(self, number: int, first: list[str], others: Cells) -> bool:
        """pandas' own header is one. Any other row that may be names, none of which comes again, is asked about."""
        usual = {alias for tiers in self.layout.columns.values() for alias in " ".join(tiers).split() if alias[1:]}
        is_numbered = first == list(map(str, range(len(first))))
        if is_numbered and not all(NUMBER.fullmatch(cell) for row in others[:9] for cell in row):
            return True
        repeats = any(5 * len(set(column)) <= len(others) for column in zip(*others, strict=False))
        is_named = any(name_and_unit(cell)[0] in usual for cell in first)
        if not (is_numbered or is_named or (repeats and all(cell[:1].isalpha() for cell in filter(None, first)))):
            return False
        again = read_rows(self.path, len(self.layout.columns), self.options, self._is_telling)
        later = islice((row for line, row in again if line > number and row != first), 300 if is_named else None)
        if is_numbered or set(first).isdisjoint(chain.from_iterable(later)):
            what = f"{self.path}, line {number}, {first!s:.200}, looks like a header, and"
            names = f"it names {', '.join(self.layout.columns)}, in that order or in that of data.columns"
            raise TwoReadings(what, {"data.header=false": "it is data", "data.header=true": names})
        return False


def name_and_unit(cell: str) -> tuple[str, str]:
    """A header's cell as a name in lower case without punctuation, and its unit: `Pos_X [cm]` gives posx and cm."""
    unit = _UNIT.search(cell[-40:])
    name = cell[: len(cell) - len(unit[0])] if unit else cell
    return re.sub(r"[\s_:?.-]", "", name).casefold(), unit[1].casefold() if unit else ""
