"""What a task hands back to be shown: tables, pictures and predictions."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+$)")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_csv(self) -> str:
        """CSV in which text stays text: a spreadsheet would run a cell such as `=1+1` without its leading quote."""
        output = io.StringIO()
        csv.writer(output, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in [self.columns, *self.rows]
        )
        return output.getvalue()


Media: TypeAlias = "dict[str, Figure | Table]"
"""Pictures and tables by name. Each goes to the run's `media/` and to its tracker."""


@dataclass(frozen=True)
class Prediction:
    """The answer to `lehr predict`: a title for people, and a table that `--json` gives as a list of objects."""

    title: str
    table: Table
