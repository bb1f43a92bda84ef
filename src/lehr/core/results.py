"""What a task hands back to be shown: tables, pictures and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from lehr.files.spreadsheets import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Rows under named columns, to be printed, saved as CSV or sent to a logger.

    Args:
        columns: the columns' names.
        rows: each has a value for every column.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        """Each row as a dictionary, by the columns' names."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_csv(self) -> str:
        """The table as CSV text, with a header."""
        return to_csv([self.columns, *self.rows])


Media: TypeAlias = "dict[str, Figure | Table]"
"""Pictures and tables by name. Each goes to the run's `media/` and to its logger."""


@dataclass(frozen=True)
class Prediction:
    """The answer to `lehr predict`.

    Args:
        title: a heading for people.
        table: the results, which `--json` gives as a list of objects.
        brief: what is printed for people, if that is less than `table`.
    """

    title: str
    table: Table
    brief: Table | None = None
