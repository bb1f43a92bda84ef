"""The one reader of delimited tables. Cells stay text: `nan`, `007` and a stray quote are all just names."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lehr.errors import InputError, advice
from lehr.files.text import read_lines

_DELIMITERS = ("\t", ";", ",", "|", " ")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_LINES_SAMPLED = 200
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')

Row = tuple[int, Sequence[str]]
"""A line number, counted from 1, and that line's cells."""


@dataclass(frozen=True)
class Layout:
    """The columns that a family reads.

    Attributes:
        row_name: what one row is, for messages ("a triple").
        columns: in their usual order, each with the names that headers give it, in lower case.
    """

    row_name: str
    columns: Mapping[str, Sequence[str]]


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


def read_table_file(path: Path, layout: Layout, options: TableOptions) -> Iterator[Row]:
    return read_table(read_lines(path, options.encoding), str(path), layout, options)


def read_table(lines: Sequence[str], source: str, layout: Layout, options: TableOptions) -> Iterator[Row]:
    """Yield each data row with the layout's cells, in the layout's order."""
    if options.columns is not None and len(options.columns) != len(layout.columns):
        raise InputError(f"data.columns must name {len(layout.columns)} columns: {', '.join(layout.columns)}.")
    start, delimiter = _find_delimiter(lines, source, layout, options)
    split = _splitter(delimiter)
    start, width, positions = _find_columns(lines, start, split, source, layout, options)
    for index in range(start, len(lines)):
        cells = split(lines[index])
        if len(cells) != width:
            if not any(cells) or _is_comment(lines[index]):
                continue
            if len(cells) <= max(positions) or any(cells[width:]):
                raise _wrong_width(source, index + 1, len(cells), width, layout)
        elif _is_comment(lines[index]) and _is_prose(lines[index], delimiter):
            continue
        row = [cells[position] for position in positions]
        if all(row):
            yield index + 1, row
        elif any(cells) and not _is_comment(lines[index]):
            raise InputError(f"{source}, line {index + 1}: the {list(layout.columns)[row.index('')]} is empty.")


def _is_comment(line: str) -> bool:
    """Whether a line may be a comment. It is data all the same if it fills every column, as `#1 Hits` can."""
    return line.startswith("#")


def _is_prose(line: str, delimiter: str) -> bool:
    """Whether a `#` line that happens to fill every column is a comment nonetheless."""
    return line.startswith(("# ", "##")) or (delimiter == " " and line.startswith("#\t"))


def _splitter(delimiter: str) -> Callable[[str], list[str]]:
    def at_spaces(line: str) -> list[str]:
        return line.split() if '"' not in line else [_unquoted(cell) for cell in _SPACED_CELL.findall(line)]

    def at_delimiter(line: str) -> list[str]:
        cells = line.split(delimiter)
        if '"' in line:
            cells = _split_quoted(line, delimiter, cells)
        return [cell.strip(" ") for cell in cells]

    return at_spaces if delimiter == " " else at_delimiter


def _split_quoted(line: str, delimiter: str, raw_cells: list[str]) -> list[str]:
    if delimiter == "\t":
        # Tab-separated files seldom quote, so quotes belong to a name unless a spreadsheet would have put them there.
        all_quoted = all(_QUOTED.fullmatch(cell) or not re.search(r"[^\d.+-]", cell) for cell in raw_cells)
        return [_unquoted(cell) if all_quoted or re.search('[",;]', cell[1:-1]) else cell for cell in raw_cells]
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return raw_cells


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _sample(lines: Sequence[str], start: int) -> list[tuple[int, str]]:
    content = ((index, lines[index]) for index in range(start, len(lines)) if lines[index].strip(" \t,;"))
    return list(islice(content, _LINES_SAMPLED))


def _usual_width(lines: Sequence[str], split: Callable[[str], list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many of the lines have it."""
    return Counter(len(split(line)) for line in lines).most_common(1)[0]


def _find_delimiter(lines: Sequence[str], source: str, layout: Layout, options: TableOptions) -> tuple[int, str]:
    """The index of the first line after Excel's `sep=` line, and the delimiter."""
    stated = re.fullmatch(r'"?sep=(.)"?', lines[0])
    start = 1 if stated else 0
    sample = [line for _, line in _sample(lines, start)]
    if not sample:
        raise InputError(f"{source} is empty.")
    if options.delimiter is not None:
        delimiter = _DELIMITER_NAMES.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1:
            raise InputError(f"data.delimiter={delimiter} must be one character, or tab, comma, semicolon or space.")
        return start, delimiter
    if stated:
        return start, stated[1]
    sample = [line for line in sample if not _is_comment(line)] or sample
    widths = {delimiter: _usual_width(sample, _splitter(delimiter)) for delimiter in _DELIMITERS}
    # Names hold spaces and commas more often than tabs, so the rarest sign that divides most lines is the delimiter.
    for fewest_cells in (len(layout.columns), 2):
        for delimiter, (width, agreeing) in widths.items():
            is_last_resort = delimiter == " " and any(other > 1 for other, _ in list(widths.values())[:2])
            if width >= fewest_cells and 2 * agreeing >= len(sample) and not is_last_resort:
                return start, delimiter
    return start, max(_DELIMITERS, key=lambda delimiter: delimiter != " " and widths[delimiter][0] > 1)


def _find_columns(
    lines: Sequence[str],
    start: int,
    split: Callable[[str], list[str]],
    source: str,
    layout: Layout,
    options: TableOptions,
) -> tuple[int, int, list[int]]:
    """The index of the first data line, the number of cells in a row, and the positions of the layout's columns."""
    sample = _sample(lines, start)
    if options.header is not False:
        for index, line in sample[:20]:
            cells = split(line.lstrip("# "))
            if (positions := _positions_in_header(cells, layout, options)) is not None:
                return index + 1, len(cells), positions
    sample = [(index, line) for index, line in sample if not _is_comment(line)] or sample
    first_index, first_line = sample[0]
    width, _ = _usual_width([line for _, line in sample], split)
    if options.header:
        start = first_index + 1
    if options.columns is None:
        filled = max(position + 1 for _, line in sample for position, cell in enumerate(split(line)) if cell)
        if min(width, filled) > len(layout.columns):
            raise InputError(
                f"{source}, line {first_index + 1}: {width} columns, and no header that names "
                f"{', '.join(layout.columns)}.\nSay which they are, by name or by position: "
                f"data.columns=[{','.join(map(str, range(len(layout.columns))))}]."
            )
        return start, len(layout.columns), list(range(len(layout.columns)))
    for column in options.columns:
        if isinstance(column, str) and _plain(column) not in map(_plain, split(first_line)):
            raise InputError(f"{source} has no column named {column}.{advice(column, split(first_line))}")
    if not all(isinstance(column, int) and 0 <= column < width for column in options.columns):
        raise InputError(f"data.columns must be names in a header, or positions from 0 to {width - 1} in {source}.")
    return start, width, [int(column) for column in options.columns]


def _plain(name: str) -> str:
    return re.sub(r"[\s_:?-]", "", name).casefold()


def _positions_in_header(cells: list[str], layout: Layout, options: TableOptions) -> list[int] | None:
    """Where the layout's columns are, if these cells are a header."""
    names = [_plain(cell) for cell in cells]

    def find(aliases: Sequence[str]) -> int | None:
        return next((names.index(alias) for alias in aliases if alias in names), None)

    found = [find(aliases) for aliases in layout.columns.values()]
    if options.columns is not None and (None not in found or any(isinstance(c, str) for c in options.columns)):
        found = [find([_plain(column)]) if isinstance(column, str) else column for column in options.columns]
    positions = [position for position in found if position is not None and 0 <= position < len(cells)]
    return positions if len(set(positions)) == len(layout.columns) else None


def _wrong_width(source: str, line: int, found: int, width: int, layout: Layout) -> InputError:
    wanted = f"{layout.row_name} has {width} ({', '.join(layout.columns)})"
    return InputError(
        f"{source}, line {line}: {found} column{'s' * (found != 1)}, but "
        f"{wanted if width == len(layout.columns) else f'the other rows have {width}'}.\n"
        "If a value holds the delimiter, quote it, or set data.delimiter. Start a line with # to skip it."
    )
