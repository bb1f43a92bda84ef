"""Filling a hole in an image that may be larger than a model's own, one window after another."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from lehr.tasks.image.vqvae import VQVAE

Window = tuple[slice, slice, slice, slice]


def windows(hole: Tensor, side: int) -> Iterator[tuple[Window, Tensor]]:
    """Windows that cover a (1, 1, height, width) hole, each with the part of it that is still to be filled.

    They overlap by half, so each sees the last one's work.
    """
    hole, (rows, columns) = hole.clone(), hole[0, 0].nonzero().T

    def starts(places: Tensor, length: int) -> list[int]:
        first, last = int(places.min()), int(places.max()) + 1
        margin = (side - last + first) // 2 if last - first < side else side // 2  # a small hole is centred
        return [min(max(0, start), length - side) for start in range(first - margin, last, side // 2)]

    for top in starts(rows, hole.shape[2]):
        for left in starts(columns, hole.shape[3]):
            window = (slice(None), slice(None), slice(top, top + side), slice(left, left + side))
            if hole[window].any():
                yield window, hole[window].clone()
                hole[window] = False


def masked_codes(stage: VQVAE, images: Tensor, hole: Tensor) -> Tensor:
    """The images' codes, with the id `codebook_size` for each that the hole touches."""
    is_touched = max_pool2d(hole.float(), images.shape[-1] // stage.side).flatten(1) > 0
    return stage.encode(_smoothed_over(images, hole)).masked_fill(is_touched, stage.codebook_size)


def filled(stage: VQVAE, images: Tensor, hole: Tensor, draw: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The codes of all windows, and the images. `draw` replaces the masked ones among a window's codes."""
    images, drawn = images.clone(), []
    for window, part in windows(hole, stage.images.size):
        drawn.append(draw(masked_codes(stage, images[window], part)))
        images[window] = stage.decode(drawn[-1]).where(part, images[window])
    return torch.cat(drawn, dim=1), images


def _smoothed_over(images: Tensor, hole: Tensor) -> Tensor:
    """The hole is filled from its edge inwards, so that what was in it has no part in the codes around it."""
    images, known = images * ~hole, (~hole).float()
    while known.any() and not known.all():
        sums, counts = (avg_pool2d(each, 3, 1, 1) for each in (images, known))
        images, known = images.where(known > 0, sums / counts.clamp(min=1e-6)), (counts > 0).float()
    return images
