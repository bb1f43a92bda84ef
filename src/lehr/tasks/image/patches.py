"""Large images as patches: a grid that covers each, moved about in training."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from lehr.tasks.image.store import Batch, ImageSet


def corners(height: int, width: int, side: int) -> Tensor:
    """(patches, 2): each one's top and left. Those at the far edges overlap their neighbours."""
    return torch.cartesian_prod(*(torch.arange(0, n, side).clamp(max=n - side) for n in (height, width)))


def cut(image: Tensor, side: int) -> Tensor:
    """(patches, channels, side, side) from (channels, height, width)."""
    places = corners(image.shape[1], image.shape[2], side).tolist()
    return torch.stack([image[:, top : top + side, left : left + side] for top, left in places])


def joined(patches: Tensor, height: int, width: int) -> Tensor:
    """The reverse of `cut`, with the mean where two overlap."""
    total, counts, side = torch.zeros(patches.shape[1], height, width), torch.zeros(height, width), patches.shape[2]
    for patch, (top, left) in zip(patches, corners(height, width, side).tolist(), strict=True):
        total[:, top : top + side, left : left + side] += patch
        counts[top : top + side, left : left + side] += 1
    return total / counts


@dataclass(kw_only=True)
class PatchSet(ImageSet):
    """Each of `rows` is still an image's row, but comes once for each of that image's patches.

    Attributes:
        shapes: (images, 2), the height and width of every stored image.
        corners: (rows, 2), the patches' tops and lefts.
        jitter: whether each fetch moves a patch, by up to half its side.
    """

    shapes: Tensor
    corners: Tensor
    jitter: bool
    _starts: Tensor = field(init=False)

    @classmethod
    def of(cls, images: ImageSet, shapes: Tensor, jitter: bool) -> "PatchSet":
        grids = [corners(height, width, images.info.size) for height, width in shapes[images.rows].tolist()]
        rows = images.rows.repeat_interleave(torch.tensor(list(map(len, grids)), dtype=torch.int64))
        return cls(
            images.folder,
            images.info,
            rows,
            images.labels,
            shapes=shapes,
            corners=torch.cat([shapes[:0], *grids]),
            jitter=jitter,
        )

    def __post_init__(self) -> None:
        lengths = self.info.channels * self.shapes.prod(1)
        self._starts = lengths.cumsum(0) - lengths

    @property
    def varies(self) -> bool:
        return self.jitter or super().varies

    @property
    def places(self) -> Tensor:
        return torch.cat([self.rows[:, None], self.corners], 1)

    def select(self, indices: Tensor) -> "PatchSet":
        return replace(self, rows=self.rows[indices], corners=self.corners[indices])

    def steady(self) -> "PatchSet":
        return replace(self, noise=None, jitter=False)

    def __getitem__(self, indices: Tensor | slice) -> Batch:
        rows, places, side = self.rows[indices], self.corners[indices], self.info.size
        if self.jitter:
            moved = places + torch.randint(-(side // 2), side - side // 2, places.shape)
            places = moved.clamp(min=0).minimum(self.shapes[rows] - side)

        def pixels(name: str) -> Tensor:
            stored, found = np.memmap(self.folder / name, np.uint8, "r"), []
            for start, (height, width), (top, left) in zip(
                *(each.tolist() for each in (self._starts[rows], self.shapes[rows], places)), strict=True
            ):
                image = stored[start : start + self.info.channels * height * width].reshape(-1, height, width)
                found.append(image[:, top : top + side, left : left + side])
            return torch.from_numpy(np.array(found)) / 255

        return self._batch(indices, pixels)
