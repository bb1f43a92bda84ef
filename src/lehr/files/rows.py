"""A table file as rows of text cells: delimited text, Excel or Parquet. What the rows mean is up to `tables`."""

import csv
import re
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from lehr.errors import InputError
from lehr.files.text import read_lines, unpacked_limit

Row: TypeAlias = tuple[int, list[str]]
"""A line number, counted from 1, and that line's cells."""

_DELIMITERS = ("\t", ";", ",", "|", " ")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_LINES_SAMPLED = 300
_MOST_LINES_IN_A_CELL = 2000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"(?![^ \t])|[^ \t]+')

csv.field_size_limit(2**30)


def read_rows(
    path: Path, fewest_cells: int, delimiter: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """`fewest_cells` is how many columns the caller needs, which helps to tell the delimiter."""
    readers = {".xlsx": _excel_rows, ".xlsm": _excel_rows, ".parquet": _parquet_rows, ".pq": _parquet_rows}
    if path.suffix.lower() in readers:
        return _naming_faults(path, readers[path.suffix.lower()](path))
    return split_lines(read_lines(path, encoding), fewest_cells, delimiter)


def split_lines(lines: Iterable[str], fewest_cells: int, delimiter: str | None = None) -> Iterator[Row]:
    lines = iter(lines)
    head = list(islice(lines, _LINES_SAMPLED))
    if head and (stated := re.fullmatch(r'"?sep=(.)"?', head[0], re.IGNORECASE)):  # Excel's
        head[0], delimiter = "", delimiter or stated[1]
    sample = [line for line in head if line.strip(" \t,;")]
    sample = [line for line in sample if not line.startswith("#")] or sample
    delimiter = _DELIMITER_NAMES.get(delimiter, delimiter) if delimiter else _delimiter_of(sample, fewest_cells)
    if len(delimiter) != 1:
        raise InputError(f"data.delimiter={delimiter} must be one character, or tab, comma, semicolon or space.")
    return _rows(chain(head, lines), delimiter, fewest_cells)


def _rows(lines: Iterable[str], delimiter: str, fewest_cells: int) -> Iterator[Row]:
    split, numbered = _splitter(delimiter), enumerate(lines, start=1)
    ahead: deque[tuple[int, str]] = deque()
    while (item := ahead.popleft() if ahead else next(numbered, None)) is not None:
        number, line = item
        if '"' in line and delimiter != " " and line.count('"') % 2:
            line = _with_continuation(line, delimiter, ahead, numbered, fewest_cells)
        yield number, split(line)


def _with_continuation(
    line: str, delimiter: str, ahead: deque[tuple[int, str]], rest: Iterator[tuple[int, str]], fewest_cells: int
) -> str:
    """The line, joined to those that follow if a quoted cell runs on into them. A stray quote joins nothing."""
    if not re.search(f'(^|{re.escape(delimiter)}) *"', line):
        return line
    parts = [line]
    for place in range(_MOST_LINES_IN_A_CELL):
        ahead.extend(islice(rest, place + 1 - len(ahead)) if place >= len(ahead) else ())
        if place >= len(ahead):
            break
        parts.append(ahead[place][1])
        if parts[-1].count('"') % 2:
            each_is_a_row = fewest_cells > 1 and all(part.count(delimiter) >= fewest_cells - 1 for part in parts)
            if each_is_a_row or _parsed("\n".join(parts), delimiter) is None:
                break
            for _ in parts[1:]:
                ahead.popleft()
            return "\n".join(parts)
    return line


def _parsed(line: str, delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _splitter(delimiter: str) -> Callable[[str], list[str]]:
    def at_spaces(line: str) -> list[str]:
        if line.isascii() and '"' not in line:
            return line.split()
        return [_unquoted(cell) for cell in _SPACED_CELL.findall(line)]

    def at_delimiter(line: str) -> list[str]:
        cells = line.split(delimiter)
        if '"' in line:
            cells = _split_quoted(line, delimiter, cells)
        return [cell.strip(" ") for cell in cells] if " " in line else cells

    return at_spaces if delimiter == " " else at_delimiter


def _split_quoted(line: str, delimiter: str, raw_cells: list[str]) -> list[str]:
    if delimiter == "\t" and all(cell.count('"') % 2 == 0 for cell in raw_cells):
        # Tab-separated files seldom quote, so quotes belong to a name unless a spreadsheet would have put them there.
        all_quoted = all(_QUOTED.fullmatch(cell) or not re.search(r"[^\d.+-]", cell) for cell in raw_cells)
        return [_unquoted(cell) if all_quoted or re.search('[",;\n]', cell[1:-1]) else cell for cell in raw_cells]
    cells = _parsed(line, delimiter)
    return raw_cells if cells is None or (delimiter == "\t" and len(cells) < 3) else cells


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _delimiter_of(sample: list[str], fewest_cells: int) -> str:
    """Names hold spaces and commas more often than tabs, so of signs that fit as many lines, the rarest wins."""
    if not sample:
        return "\t"
    widths = {}
    for delimiter in _DELIMITERS:
        counts = Counter(len(cells) for _, cells in _rows(sample, delimiter, fewest_cells))
        agreeing, width = max((count, width) for width, count in counts.items())
        widths[delimiter] = width, agreeing / counts.total()
    has_rare_sign = widths["\t"][0] > 1 or widths[";"][0] > 1
    if fewest_cells == 1:  # free text, which is full of every sign: only the header can tell
        return max(_DELIMITERS[:3][::-1], key=sample[0].count)
    for wanted in (fewest_cells, 2):
        fitting = [sign for sign, (width, share) in widths.items() if width >= wanted and share >= 0.5]
        if signs := [sign for sign in fitting if sign != " " or not has_rare_sign]:
            return max(signs, key=lambda sign: (sign != " ", widths[sign][1]))
    return next((delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in sample)), "\t")


def _naming_faults(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"to read {path}, install {error.name}: pip install {error.name}") from error
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"cannot read {path}: {str(error).partition(chr(10))[0]}") from error


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # a spreadsheet holds 7 as 7.0
    return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)


def _refuse_if_inflated(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > unpacked_limit(path):
        raise InputError(f"{path} unpacks to {unpacked_bytes:,} bytes, beyond the limit for a file of its size.")


def _excel_rows(path: Path) -> Iterator[Row]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _refuse_if_inflated(path, sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
        filled = [sheet for sheet in workbook.worksheets if any(map(any, sheet.iter_rows(values_only=True)))]
        if len(filled) > 1:
            names = ", ".join(sheet.title for sheet in filled)
            raise InputError(f"{path} has several sheets ({names}). Save the one that you mean as a file of its own.")
        for number, values in enumerate(filled[0].iter_rows(values_only=True) if filled else (), start=1):
            yield number, [_as_text(value) for value in values]


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        _refuse_if_inflated(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        batches = file.iter_batches(columns=names)
        values = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        yield 0, names  # line 0: these are names for certain, and the rows count from 1
        yield from enumerate(([_as_text(value) for value in row] for row in values), start=1)
