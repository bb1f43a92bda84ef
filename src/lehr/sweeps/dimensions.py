"""The values that one key takes in a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import FloatRange, Glob, IntervalSweep, Override, RangeSweep

from lehr.config.overrides import typed
from lehr.errors import InputError


@dataclass(frozen=True)
class Dimension:
    """The values that one key takes in a sweep: a list of choices, or a range of numbers.

    Args:
        choices: the values as they are typed; None for a range.
        low: the range's least value.
        high: its greatest value, which is included.
        is_log: whether a search draws from the range on a log scale.
        step: the distance between the values of a range of integers; None for real numbers.
    """

    choices: list[str] | None = None
    low: float = 0
    high: float = 0
    is_log: bool = False
    step: int | None = None

    @classmethod
    def of(cls, parsed: Override, argument: str, options: Sequence[str], is_search: bool) -> "Dimension":
        """Read a range in Hydra's grammar. `argument` names it in messages, and a glob chooses from `options`."""
        sweep = parsed.value()
        if isinstance(sweep, Glob):
            dimension = cls(sweep.filter(list(options)))
        elif isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            dimension = cls(None, sweep.start or 0, sweep.end or 0, "log" in sweep.tags, 1 if is_whole else None)
        elif (
            isinstance(sweep, RangeSweep)
            and is_search
            and not sweep.shuffle
            and isinstance(numbers := sweep.range(), range)
            and numbers
        ):
            dimension = cls(None, min(numbers), max(numbers), "log" in sweep.tags, abs(numbers.step))
        else:
            dimension = cls(list(parsed.sweep_string_iterator()))
        return dimension._checked(argument)

    @classmethod
    def of_distribution(cls, key: str, section: Any) -> "Dimension":
        """Read an entry of hydra-optuna-sweeper's `search_space`."""
        try:
            kind, step, is_log = section["type"], section.get("step"), bool(section.get("log"))
            if kind == "categorical":
                dimension = cls([typed(choice) for choice in section["choices"]])
            elif kind == "float" and step:
                dimension = cls(list(map(str, FloatRange(section["low"], section["high"] + step / 2, step))))
            else:
                dimension = cls(
                    None, section["low"], section["high"], is_log, {"int": int(step or 1), "float": None}[kind]
                )
        except (KeyError, TypeError):
            raise InputError(
                f"hydra.sweeper.search_space.{key} needs a type: "
                "categorical with choices, or int or float with low and high."
            ) from None
        return dimension._checked(key)

    def _checked(self, argument: str) -> "Dimension":
        if self.choices == [] or self.low > self.high:
            raise InputError(f"{argument} holds no value.")
        if self.is_log and (self.low <= 0 or (self.step or 1) > 1):
            raise InputError(f"{argument}: a log range must lie above 0, and has no step.")
        return self

    def integers(self) -> range:
        """All its values, if it has a `step`."""
        return range(int(self.low), int(self.high) + 1, self.step or 1)

    def extremes(self) -> list[str]:
        """Its choices, or else its two ends, as they would be typed."""
        return self.choices or [repr(int(end) if self.step else end) for end in (self.low, self.high)]


def extreme_jobs(dimensions: dict[str, Dimension]) -> list[list[str]]:
    """Arguments that put each key at each of its choices or ends."""
    first = {key: dimension.extremes()[0] for key, dimension in dimensions.items()}
    rows = (first | {key: value} for key, dimension in dimensions.items() for value in dimension.extremes())
    return [list(row) for row in dict.fromkeys(tuple(f"{k}={v}" for k, v in row.items()) for row in rows)] or [[]]
