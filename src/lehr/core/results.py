"""What a task hands back to be shown: tables, pictures and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from lehr.files.spreadsheets import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_csv(self) -> str:
        return to_csv([self.columns, *self.rows])


Media: TypeAlias = "dict[str, Figure | Table]"
"""Pictures and tables by name. Each goes to the run's `media/` and to its logger."""


@dataclass(frozen=True)
class Prediction:
    """The answer to `lehr predict`: a title for people, and a table that `--json` gives as a list of objects."""

    title: str
    table: Table
    brief: Table | None = None
    """What is printed for people, if that is less than `table`."""
