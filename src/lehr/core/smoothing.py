"""Randomised smoothing: two noises, and the radius that each certifies for the class that is likeliest under it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from lehr.errors import InputError

SmoothingKind: TypeAlias = Literal["gaussian", "discrete"]
ValueCount = Annotated[int, Field(ge=2)]

ABSTAINS = -1


@dataclass(frozen=True)
class GaussianNoise:
    """Noise of deviation `level` on each number. It certifies the L2 radius level · Φ⁻¹(p) (Cohen et al. 2019)."""

    level: float
    norm = "L2"

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs + self.level * torch.randn_like(inputs)

    def radius(self, p: float) -> float:
        return self.level * float(torch.special.ndtri(torch.tensor(p, dtype=torch.float64)))


@dataclass(frozen=True)
class DiscreteNoise:
    """Each number is rounded to one of `values` from 0 to 1, and with probability `level` redrawn among the others.

    It certifies an L0 radius: how many of the numbers may change, by any amount (Lee et al. 2019).
    """

    level: float
    values: int = 2
    norm = "L0"

    def __post_init__(self) -> None:
        if not 0 <= self.level < (most := 1 - 1 / self.values):
            raise InputError(f"discrete noise of {self.values} values leaves nothing at a level of {most:.3g} or more.")

    def __call__(self, inputs: Tensor) -> Tensor:
        if (low := inputs.min()) < 0 or inputs.max() > 1:
            beyond = low if low < 0 else inputs.max()
            raise InputError(f"discrete noise needs inputs from 0 to 1, and these reach {beyond:.3g}.")
        exact = inputs.float()  # bfloat16's uniform numbers are too coarse
        steps = torch.randint_like(exact, 1, self.values) * (torch.rand_like(exact) < self.level)
        return (((exact * (self.values - 1)).round() + steps) % self.values / (self.values - 1)).to(inputs.dtype)

    def radius(self, p: float) -> float:
        radius = 0
        while p > self.threshold(radius + 1):
            radius += 1
        return radius

    @functools.cache  # noqa: B019
    def threshold(self, radius: int) -> float:
        """The probability above which a class keeps a majority at every input that differs in `radius` places.

        A noisy sample agrees with the input in d more of those places than with the other one, and their likelihood
        ratio grows with d. The worst classifier spends its probability on the highest d first (Neyman-Pearson).
        """
        other = self.level / (self.values - 1)
        here = functools.reduce(np.convolve, [[1 - self.level, self.level - other, other]] * radius, np.ones(1))
        there = here[::-1]
        reached = np.cumsum(there)
        last = int(np.searchsorted(reached, 0.5))
        return float(1 - here[last + 1 :].sum() - here[last] * (reached[last] - 0.5) / there[last])


def smoothing_noise(kind: SmoothingKind, level: float, values: int | None = None) -> GaussianNoise | DiscreteNoise:
    if kind == "gaussian" and values:
        raise InputError("only discrete noise has a number of values.")
    return GaussianNoise(level) if kind == "gaussian" else DiscreteNoise(level, values or 2)


def lower_bound(hits: int, trials: int, alpha: float) -> float:
    """Clopper and Pearson's lower bound on the probability of a hit, which fails with a chance of at most `alpha`."""
    from scipy.stats import beta

    return float(beta.ppf(alpha, hits, trials - hits + 1)) if hits else 0.0


def certify(
    classify: Callable[[Tensor], Tensor],
    example: Tensor,
    noise: GaussianNoise | DiscreteNoise,
    samples: int,
    alpha: float,
    batch_size: int = 256,
) -> tuple[int, float]:
    """The smoothed classifier's class and radius, which are wrong with a chance of at most `alpha`; or it `ABSTAINS`.

    The class is chosen on 100 samples of its own, since choosing and counting on the same ones would favour it.
    """

    def votes(count: int) -> Tensor:
        sizes = map(len, torch.arange(count).split(batch_size))
        return torch.cat([classify(noise(example.expand(size, *example.shape))) for size in sizes]).cpu()

    guess = int(votes(100).bincount().argmax())
    p = lower_bound(int((votes(samples) == guess).sum()), samples, alpha)
    return (guess, noise.radius(p)) if p > 0.5 else (ABSTAINS, 0.0)
