"""One job of a sweep, and how it ended."""

from dataclasses import dataclass, field
from typing import Literal

from lehr.storage.study import Trial


@dataclass(frozen=True)
class Job:
    number: int
    name: str
    """What messages and sweep.json call it."""
    own_arguments: list[str]
    """Those that set it apart from the other jobs."""
    trial: Trial | None


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "pruned", "failed"]
    values: list[float] = field(default_factory=list)
    """What a search optimises."""
    note: str = ""
    """The result or the fault, for the user."""
