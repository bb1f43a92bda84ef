"""What a sample is conditioned on, as embeddings that go before its codes.

Each kind has a table of its own, so a condition's ids can never be mistaken for codes, nor be sampled.
"""

import math
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from lehr.errors import InputError
from lehr.tasks.image.store import Batch, Images
from lehr.tasks.image.unmasking import random_masks

Kind: TypeAlias = Literal["none", "class", "paired", "masked", "low_resolution", "vector", "sparse"]

IMAGE_KINDS = ("paired", "masked", "low_resolution")
"""Those that are images, which the first stage encodes."""
ALIGNED_KINDS = (*IMAGE_KINDS, "sparse")
"""Those with one embedding for each code."""


def require_data_for(kind: Kind, data: Images) -> None:
    if kind == "class" and not data.classes:
        raise InputError("model.condition=class, but the data has no labels. Put each class in a subfolder.")
    if kind == "paired" and not data.has_sources:
        raise InputError("model.condition=paired, but the data has no second images. Set data.sources.")
    if kind == "vector" and not data.vector_size:
        raise InputError("model.condition=vector, but the data has no vectors. Set data.vectors.")


def condition_images(kind: Kind, batch: Batch) -> Tensor:
    return batch.sources if kind == "paired" else degraded(kind, batch.images)


def degraded(kind: Kind, images: Tensor) -> Tensor:
    """`masked` blanks the central square of half the side; `low_resolution` keeps a quarter of the side."""
    size = images.shape[-1]
    if kind == "masked":
        images = images.clone()
        images[..., size // 4 : size - size // 4, size // 4 : size - size // 4] = 0
    elif kind == "low_resolution":
        images = nn.functional.interpolate(nn.functional.adaptive_avg_pool2d(images, size // 4), size, mode="bilinear")
    return images


def sparse(images: Tensor, density: float, side: int) -> Tensor:
    """A random share of each image's blocks of side × side pixels, and one at least, as `with_mask` gives them."""
    size = images.shape[-1]
    blocks = torch.arange(size, device=images.device) // side
    across = -(-size // side)
    count = max(1, round(density * across**2))
    known = random_masks(torch.full((len(images),), count, device=images.device), across**2)
    return with_mask(images, known[:, None, blocks[:, None] * across + blocks])


def with_mask(images: Tensor, known: Tensor) -> Tensor:
    """(batch, channels + 1, size, size): the pixels, with 0 where they are not known, and then the mask."""
    return torch.cat([images * known, known], dim=1)


def disagreement(images: Tensor, condition: Tensor) -> Tensor:
    """The sum over images of the mean squared error at the pixels that a sparse condition gives."""
    values, known = condition.tensor_split([-1], dim=1)
    return (((images - values).square() * known).mean(1).sum((1, 2)) / known.sum((1, 2, 3))).sum()


def picture(condition: Tensor) -> Tensor:
    """A sparse condition in colour, with blue for what is not known."""
    values, known = condition.tensor_split([-1], dim=1)
    return values + (1 - known) * torch.tensor([0.25, 0.45, 0.75])[:, None, None]


class _SparseEmbedding(nn.Conv2d):
    """Each code's embedding sees its own pixels, and half of its neighbours'."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__(channels + 1, width, 2 * stride, stride, stride // 2)

    def forward(self, input: Tensor) -> Tensor:
        values, known = input.tensor_split([-1], dim=1)
        return super().forward(torch.cat([2 * values - known, known], dim=1)).flatten(2).mT


class Prefix(nn.Module):
    """From a condition to (batch, length, width). Where it is dropped, or there is none, a learnt blank stands in."""

    def __init__(
        self, kind: Kind, data: Images, codebook_size: int, code_count: int, vector_length: int, width: int
    ) -> None:
        super().__init__()
        self.length = code_count if kind in ALIGNED_KINDS else vector_length if kind == "vector" else 1
        self.blank = nn.Embedding(self.length, width)
        self.embed: nn.Module | None = None
        if kind == "vector":
            self.embed = nn.Linear(data.vector_size, self.length * width)
        elif kind == "sparse":
            self.embed = _SparseEmbedding(data.channels, width, data.size // math.isqrt(code_count))
        elif kind != "none":
            self.embed = nn.Embedding(len(data.classes) if kind == "class" else codebook_size, width)

    def forward(self, condition: Tensor, dropped: Tensor | None = None) -> Tensor:
        """`condition` has a class, codes, a vector or what `with_mask` gives in each row. `dropped` is (batch,)."""
        blank = self.blank.weight.expand(len(condition), -1, -1)
        if self.embed is None:
            return blank
        embedded = self.embed(condition).view(blank.shape).to(blank.dtype)
        return embedded if dropped is None else torch.where(dropped[:, None, None], blank, embedded)
