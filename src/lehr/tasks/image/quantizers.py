"""Three ways from (n, dim) vectors to ids. Gradients pass straight through to the encoder. All work in float32."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import embedding, mse_loss

from lehr.errors import InputError


class Quantized(NamedTuple):
    vectors: Tensor
    codes: Tensor
    codebook_loss: Tensor
    commitment_loss: Tensor


class Quantizer(nn.Module, ABC):
    dim: int

    @abstractmethod
    def forward(self, vectors: Tensor) -> Quantized: ...

    @abstractmethod
    def look_up(self, codes: Tensor) -> Tensor: ...


class Codebook(Quantizer):
    """The nearest of `size` vectors, which a loss draws towards the encoder's (van den Oord et al. 2017)."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.dim, self.vectors = dim, nn.Parameter(torch.empty(size, dim).uniform_(-1 / size, 1 / size))

    def look_up(self, codes: Tensor) -> Tensor:
        return embedding(codes, self.vectors)

    def forward(self, vectors: Tensor) -> Quantized:
        with torch.no_grad():
            codes = torch.addmm(self.vectors.square().sum(1), vectors, self.vectors.T, alpha=-2).min(1).indices
        nearest = self.look_up(codes)
        passed = vectors + (nearest - vectors).detach()
        return Quantized(passed, codes, mse_loss(nearest, vectors.detach()), mse_loss(vectors, nearest.detach()))


class MovingAverageCodebook(Codebook):
    """Each code is the moving mean of the vectors that chose it. One that falls out of use moves to a current vector.

    All start unused, so the first batch fills the codebook.
    """

    shares: Tensor
    sums: Tensor

    def __init__(self, size: int, dim: int, decay: float, revive_below: float) -> None:
        super().__init__(size, dim)
        self.decay, self.revive_below = decay, revive_below
        self.vectors.requires_grad_(False)
        self.register_buffer("shares", torch.zeros(size))  # 1 is an even share of the vectors
        self.register_buffer("sums", torch.zeros(size, dim))

    def forward(self, vectors: Tensor) -> Quantized:
        result = super().forward(vectors)
        if self.training:
            self._update(vectors.detach(), result.codes)
        return result._replace(codebook_loss=vectors.new_zeros(()))

    def _update(self, vectors: Tensor, codes: Tensor) -> None:
        size = len(self.vectors)
        ranks, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        totals = vectors.new_zeros(size, self.dim + 1).index_add_(0, codes, nn.functional.pad(vectors, (0, 1), value=1))
        spares = vectors[torch.randint(len(vectors), (size,), device=vectors.device)]
        if ranks > 1:  # each rank offers the spares of some codes, so one sum serves for all
            spares *= (torch.arange(size, device=vectors.device) % ranks == rank)[:, None]
            dist.all_reduce(both := torch.cat([totals, spares], dim=1))
            totals, spares = both.split([self.dim + 1, self.dim], dim=1)
        totals = totals * size / totals[:, -1].sum()
        self.shares.lerp_(totals[:, -1], 1 - self.decay)
        self.sums.lerp_(totals[:, :-1], 1 - self.decay)
        is_dead = self.shares < self.revive_below
        self.shares.masked_fill_(is_dead, 2 * self.revive_below)
        self.sums.copy_((2 * self.revive_below * spares).where(is_dead[:, None], self.sums))
        self.vectors.copy_((self.sums / self.shares[:, None]).where(self.shares[:, None] > 1e-20, self.vectors))


class FiniteScalars(Quantizer):
    """Each dimension is squashed and rounded to a few levels, whose product is `size` (Mentzer et al. 2024)."""

    levels: Tensor
    place_values: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        levels = _levels(size)
        self.dim = len(levels)
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        place_values = [math.prod(levels[:i]) for i in range(self.dim)]
        self.register_buffer("place_values", torch.tensor(place_values), persistent=False)

    def look_up(self, codes: Tensor) -> Tensor:
        return 2 * (codes[..., None] // self.place_values % self.levels) / (self.levels - 1) - 1

    def forward(self, vectors: Tensor) -> Quantized:
        squashed = vectors.tanh()
        digits = ((squashed + 1) / 2 * (self.levels - 1)).round().long()
        codes, nothing = (digits * self.place_values).sum(1), vectors.new_zeros(())
        return Quantized(squashed + (self.look_up(codes) - squashed).detach(), codes, nothing, nothing)


def _levels(size: int) -> list[int]:
    levels, rest = [], size
    while rest > 1:
        level = next((n for n in (8, 7, 6, 5, 4, 3, 2) if rest % n == 0 and (rest // n != 2 or n < 4)), None)
        if level is None:
            raise InputError(
                f"model.codebook_size={size}: with fsq it must be a product of numbers up to 8, such as 256."
            )
        levels.append(level)
        rest //= level
    return levels
