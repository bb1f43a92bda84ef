"""CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+(e[+-]?\d+)?$)")


def to_csv(rows: Iterable[Sequence[Any]], delimiter: str = ",") -> str:
    """A cell such as `=1+1` gets a leading quote, without which a spreadsheet would run it."""
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return output.getvalue()
