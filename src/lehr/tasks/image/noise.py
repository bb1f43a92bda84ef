"""Noise on (batch, channels, height, width) images from 0 to 1. Nothing is clipped, which would move the mean."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from lehr.core.smoothing import GaussianNoise, smoothing_noise

NoiseKind: TypeAlias = Literal["gaussian", "poisson", "fourier", "discrete"]


@dataclass(frozen=True)
class Noise:
    """`level` is the deviation at a pixel; for Poisson noise, whose variance is level² · pixel, at a white one.

    Attributes:
        mode: the Fourier mode's cycles down and across; by default, drawn for each image.
        values: of discrete noise, whose `level` is the probability that a pixel is redrawn.
    """

    kind: NoiseKind
    level: float
    mode: tuple[int, int] | None = None
    values: int | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self.kind == "discrete":
            return smoothing_noise(self.kind, self.level, self.values)(images)
        if self.level == 0:
            return images
        if self.kind == "gaussian":
            return GaussianNoise(self.level)(images)
        if self.kind == "poisson":
            return torch.poisson(images / self.level**2) * self.level**2
        count, channels, height, width = images.shape
        down, across = (
            (torch.randint(size, (count,)) for size in (height, width))
            if self.mode is None
            else torch.tensor([self.mode]).T
        )
        signs = 2 * torch.randint(2, (count, channels, 1, 1)) - 1
        return images + self.level * signs * fourier_waves(down, across, height, width)[:, None]


def fourier_waves(down: Tensor, across: Tensor, height: int, width: int) -> Tensor:
    """(n, height, width) of mean square 1, whose spectrum is one mode and its conjugate (Yin et al. 2019)."""
    turns = (
        down[:, None, None] * torch.arange(height)[:, None] / height
        + across[:, None, None] * torch.arange(width) / width
    )
    waves = torch.cos(2 * math.pi * turns)
    return waves / waves.square().mean((1, 2), keepdim=True).sqrt()
