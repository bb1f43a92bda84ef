"""Schedules: pure functions from the optimizer step s, counted from 0, to an absolute value."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Fraction = Annotated[float, Field(gt=0, le=1)]


class Schedule(ABC):
    """A number that changes during training, as a pure function of the optimizer step."""

    @abstractmethod
    def __call__(self, step: int) -> float:
        """The value after `step` optimizer steps."""


def _between(start: float, finish: float, fraction: float) -> float:
    return start + (finish - start) * fraction


@dataclass(frozen=True)
class Constant(Schedule):
    """`value` at every step."""

    value: float

    def __call__(self, step: int) -> float:
        return self.value


@dataclass(frozen=True)
class Linear(Schedule):
    """From `start` to `finish` over `total_steps`, then level."""

    start: float
    finish: float
    total_steps: NonNegativeInt

    def __call__(self, step: int) -> float:
        return _between(self.start, self.finish, min(1, step / max(1, self.total_steps)))


@dataclass(frozen=True)
class WarmupLinear(Schedule):
    """From 0 up to `peak` over `warmup_steps`, straight down to `finish` at `total_steps`, then level."""

    peak: float
    finish: float
    warmup_steps: NonNegativeInt
    total_steps: NonNegativeInt

    def __call__(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak * step / self.warmup_steps
        elapsed = min(1, (step - self.warmup_steps) / max(1, self.total_steps - self.warmup_steps))
        return _between(self.finish, self.peak, self._remaining(elapsed))

    def _remaining(self, elapsed: float) -> float:
        return 1 - elapsed


class WarmupCosine(WarmupLinear):
    """From 0 up to `peak` over `warmup_steps`, along half a cosine to `finish` at `total_steps`, then level."""

    def _remaining(self, elapsed: float) -> float:
        return (1 + math.cos(math.pi * elapsed)) / 2


@dataclass(frozen=True)
class Cyclical(Schedule):
    """low + (high − low) · tri(s) · decayˢ, where tri climbs from 0 to 1 in `stepsize` steps, and falls in as many."""

    low: float
    high: float
    stepsize: PositiveInt
    decay: Fraction = 1.0

    def __call__(self, step: int) -> float:
        triangle = 1 - abs(step % (2 * self.stepsize) / self.stepsize - 1)
        return _between(self.low, self.high, triangle * self.decay**step)


@dataclass(frozen=True)
class Sigmoid(Schedule):
    """start + (finish − start) · σ((s − center_step) / steps_lo_to_hi)."""

    start: float
    finish: float
    center_step: NonNegativeFloat
    steps_lo_to_hi: PositiveFloat

    def __call__(self, step: int) -> float:
        x = (step - self.center_step) / self.steps_lo_to_hi
        # Neither exponent is positive, so nothing overflows far from the centre.
        return _between(self.start, self.finish, math.exp(min(x, 0)) / (1 + math.exp(-abs(x))))


@dataclass(frozen=True)
class Exponential(Schedule):
    """finish − (finish − start) · rateˢ."""

    start: float
    finish: float
    rate: Fraction

    def __call__(self, step: int) -> float:
        return _between(self.finish, self.start, self.rate**step)


@dataclass(frozen=True)
class CyclicalRamp(Schedule):
    """From `low` to `high` over the first `ratio` of each period, then level: cyclical KL annealing."""

    low: float
    high: float
    period: PositiveInt
    ratio: Fraction = 0.5

    def __call__(self, step: int) -> float:
        return _between(self.low, self.high, min(1, step % self.period / (self.period * self.ratio)))
