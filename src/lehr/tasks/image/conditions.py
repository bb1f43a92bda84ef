"""What a sample is conditioned on, as embeddings that go before its codes.

Each kind has a table of its own, so a condition's ids can never be mistaken for codes, nor be sampled.
"""

from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from lehr.errors import InputError
from lehr.tasks.image.store import Batch, Images

Kind: TypeAlias = Literal["none", "class", "paired", "masked", "low_resolution", "vector"]

IMAGE_KINDS = ("paired", "masked", "low_resolution")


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


class Prefix(nn.Module):
    """From a condition to (batch, length, width). Where it is dropped, or there is none, a learnt blank stands in."""

    def __init__(
        self, kind: Kind, data: Images, codebook_size: int, code_count: int, vector_length: int, width: int
    ) -> None:
        super().__init__()
        self.length = code_count if kind in IMAGE_KINDS else vector_length if kind == "vector" else 1
        self.blank = nn.Embedding(self.length, width)
        self.embed: nn.Module | None = None
        if kind == "vector":
            self.embed = nn.Linear(data.vector_size, self.length * width)
        elif kind != "none":
            self.embed = nn.Embedding(len(data.classes) if kind == "class" else codebook_size, width)

    def forward(self, condition: Tensor, dropped: Tensor | None = None) -> Tensor:
        """`condition` is (batch,) classes, (batch, length) codes or (batch, size) vectors; `dropped` is (batch,)."""
        blank = self.blank.weight.expand(len(condition), -1, -1)
        if self.embed is None:
            return blank
        embedded = self.embed(condition).view(blank.shape).to(blank.dtype)
        return embedded if dropped is None else torch.where(dropped[:, None, None], blank, embedded)
