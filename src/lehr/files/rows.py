"""A table file as rows of text cells: delimited text, Excel or Parquet. What the rows mean is up to `tables`."""

import csv
import re
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from lehr.errors import InputError, TwoReadings
from lehr.files.text import MAX_LINE_BYTES, naming_faults, read_blocks, refuse_if_inflated

Row: TypeAlias = tuple[int, list[str]]
"""A line number, counted from 1, and that line's cells."""

BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".pq")
SIGNS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class TableOptions:
    """What a user may state outright; None is worked out from the file. `columns` are names, or positions from 0."""

    delimiter: str | None = None
    header: bool | None = None
    columns: Sequence[str | int] | None = None
    encoding: str | None = None
    quoting: bool | None = None


@dataclass
class Delimited:
    """The rows of delimited text, which comes in blocks of whole lines.

    `fewest` is the number of columns that are needed. `shortcut` is offered each block, and returns True if it has
    dealt with it, in which case its rows are not given.
    """

    blocks: Iterator[str]
    source: str
    sign: str
    fewest: int
    quoting: bool | None = None
    shortcut: Callable[[str], bool] = lambda block: False

    def __iter__(self) -> Iterator[Row]:
        waiting, number = deque[str](), 1
        dialect: dict[str, Any] = {"delimiter": self.sign, "skipinitialspace": True}
        as_written = csv.reader(iter(waiting.popleft, None), quoting=csv.QUOTE_NONE, **dialect)

        def lines(block: str) -> list[str]:
            return (block.replace("\t", " ") if self.sign == " " else block).removesuffix("\n").split("\n")

        def taking(taken: list[str]) -> Iterator[str]:
            while waiting or (block := next(self.blocks, None)):
                waiting.extend(() if waiting else lines(block or ""))
                taken.append(waiting.popleft())
                yield taken[-1] + "\n"

        for block in self.blocks:
            number += block.count("\n") if (is_taken := self.shortcut(block)) else 0
            waiting.extend(() if is_taken else lines(block))
            while waiting:
                cells, taken = None, list[str]()
                if self.quoting is not False and '"' in waiting[0]:
                    with suppress(csv.Error):
                        cells = next(csv.reader(taking(taken), strict=True, **dialect))
                    if cells is None or (self.quoting is None and self._has_stray_quotes(taken, cells, number)):
                        waiting.extendleft(reversed(taken))
                        cells, taken = None, []
                cells = [cell.strip(" ") for cell in cells or next(as_written)]
                yield number, cells[:-1] if self.sign == " " and cells[-1:] == [""] else cells
                number += len(taken) or 1

    def _has_stray_quotes(self, lines: list[str], cells: list[str], number: int) -> bool:
        """CSV's standard has quoting and TSV's has none, so there a quote counts only where a writer would need it."""
        is_tab, width = self.sign == "\t", max(len(cells), self.fewest, 2)
        if len(lines) == 1 and is_tab and len(raw := lines[0].split("\t")) == len(cells):
            is_needed = any(re.fullmatch(r'".*[",;].*"', cell) for cell in raw)
            return not (is_needed or all(re.fullmatch(r'".*"|[-+.\de]*', cell) for cell in raw))
        if any(line.count(self.sign) + 1 < width for line in lines) or (len(lines) == 1 and not is_tab):
            return False
        if len(cells) < self.fewest or (is_tab and len(lines) > 2):
            return True
        if len(lines) > 1 and (is_tab or (len(lines) > 2 and self.fewest > 2)):
            readings = {"data.quoting=false": f"{len(lines)} rows", "data.quoting=true": "one row, with a long cell"}
            raise TwoReadings(f"{self.source}, from the quote in line {number},", readings)
        return False


def read_rows(path: Path, fewest: int, options: TableOptions, is_telling: Callable[[list[str]], bool]) -> Iterable[Row]:
    """The rows of a table file of any format.

    To find the delimiter, `fewest` is the number of columns that are needed, and `is_telling` recognises a row that is
    cut rightly, such as a header.
    """
    if (suffix := path.suffix.lower()) in BINARY_SUFFIXES:
        return _excel_rows(path) if suffix.startswith(".x") else _parquet_rows(path)
    first, stated = next(blocks := read_blocks(path, options.encoding), ""), options.delimiter
    if line := re.match(r'"?sep=(.)"?(?=\n)', first, re.IGNORECASE):  # Excel's
        first, stated = first[line.end() :], stated or line[1]
    sign = (SIGNS | {"\\t": "\t"}).get(stated, stated) if stated else _sign_of(first, str(path), fewest, is_telling)
    if len(sign) != 1:
        raise InputError(f"data.delimiter={sign} must be one character, or one of {', '.join(SIGNS)}.")
    return Delimited(chain([first], blocks), str(path), sign, fewest, options.quoting)


def _sign_of(text: str, source: str, fewest: int, is_telling: Callable[[list[str]], bool]) -> str:
    """The delimiter that cuts most lines into equal rows. Names hold no tabs and often spaces, which settles ties."""
    lines = [line for line in text.split("\n", 300)[:300] if line.strip(" \t,;")]
    sample = "\n".join(([line for line in lines if line[0] != "#"] or lines)[: 1 if fewest == 1 else None])
    fits: dict[str, tuple[tuple[Any, ...], list[str]]] = {}
    for name, sign in list(SIGNS.items())[: 3 if fewest == 1 else None] if lines else ():
        rows = [cells for _, cells in Delimited(iter([sample]), source, sign, fewest, quoting=True)]
        count, width = max((count, width) for width, count in Counter(map(len, rows)).items())
        if width > 1 and 2 * count >= len(rows):
            is_rare_sign_left = name == "space" and not fits.keys().isdisjoint({"tab", "semicolon"})
            rank = (any(map(is_telling, rows[:20])), width >= fewest and not is_rare_sign_left, name != "space")
            fits[name] = (*rank, count / len(rows), name == "tab"), next(row for row in rows if len(row) == width)
    best = [name for name, (rank, _) in fits.items() if rank == max(rank for rank, _ in fits.values())]
    if len(best) > 1 and fits[best[0]][0][1]:
        raise TwoReadings(source, {f"data.delimiter={name}": f"a row is {fits[name][1]!s:.200}" for name in best})
    return SIGNS[best[0]] if best else "\t" if "\t" in sample or ".tsv" in source.lower() else ","


def _excel_rows(path: Path) -> Iterator[Row]:
    import openpyxl

    with naming_faults(path), zipfile.ZipFile(path) as archive:
        refuse_if_inflated(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
            filled = [sheet for sheet in workbook.worksheets if any(map(any, sheet.iter_rows(values_only=True)))]
            if len(filled) > 1:
                names = ", ".join(sheet.title for sheet in filled)
                raise InputError(f"{path} has several sheets ({names}). Save the one that you mean by itself.")
            yield from enumerate(map(_as_text, filled[0].iter_rows(values_only=True) if filled else ()), start=1)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    with naming_faults(path), pyarrow.parquet.ParquetFile(path) as file:
        refuse_if_inflated(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        yield 0, names  # line 0: these are names for certain, and the rows count from 1
        batches = (zip(*batch.to_pydict().values(), strict=True) for batch in file.iter_batches(4096, columns=names))
        yield from enumerate(map(_as_text, chain.from_iterable(batches)), start=1)


def _as_text(values: Iterable[Any]) -> list[str]:
    """Cells as text. A spreadsheet holds 7 as 7.0, so whole numbers lose their point."""
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    return ["" if value is None else value.decode() if isinstance(value, bytes) else str(value) for value in whole]
