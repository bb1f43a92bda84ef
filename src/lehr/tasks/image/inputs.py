"""The images and masks that a prediction is given."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from lehr.errors import InputError, TwoReadings
from lehr.tasks.image.reading import read_image, squared
from lehr.tasks.image.store import Images

log = logging.getLogger(__name__)


def read_images(paths: Sequence[Path], info: Images, not_to_be: Path | None) -> Tensor:
    """(images, channels, size, size), at the model's size."""
    require_other(not_to_be, paths)
    images = [read_whole(path, info) for path in paths]
    side = info.size
    for path, image in zip(paths, images, strict=True):
        if image.shape[1:] != (side, side):
            raise InputError(f"this run has learnt patches, so {path} must be one, of {side} × {side} pixels.")
    return torch.stack(images)


def read_whole(path: Path, info: Images) -> Tensor:
    """(channels, height, width), as the run's data was read before any patches were cut."""
    image = _read(path, info, info.read_size)
    if min(image.shape[1:]) < info.size:
        raise InputError(f"{path} is {image.shape[2]} × {image.shape[1]}, too small for patches of {info.size} pixels.")
    return image


def read_mask(path: Path, image: Path, info: Images, not_to_be: Path | None, may_be_scaled: bool = True) -> Tensor:
    """(1, 1, height, width), true where it is nearer white than black. It is cut and scaled as its image is."""
    require_other(not_to_be, [path])
    mask, shape = _read(path, replace(info, channels=1, value_range=None), None)[0], _read(image, info, None).shape[1:]
    if mask.shape != shape:
        raise InputError(f"{path} is {mask.shape[1]} × {mask.shape[0]}, but {image} is {shape[1]} × {shape[0]}.")
    if (size := info.read_size) and shape != (size, size):
        if not may_be_scaled:
            raise InputError(f"{image} must be {size} × {size}, since scaling would blur the known pixels.")
        log.warning("The model works on the central square of %s, scaled to %d pixels.", image, size)
    is_white = mask > (0.5 if mask.max() > 1 / 255 else 0)  # labelling tools write 0 and 1
    scaled = torch.from_numpy(squared(Image.fromarray(255 * is_white.byte().numpy()), 1, size) > 0)[None]
    if not scaled.any():
        raise InputError(f"{path} has no white where the model looks, so it marks nothing.")
    return scaled


def require_other(out: Path | None, inputs: Sequence[Path]) -> None:
    if out and out.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"{out} is an input. Write to another file.")


def _read(path: Path, info: Images, size: int | None) -> Tensor:
    known = (info.value_range[0], info.value_range[1]) if info.value_range else None
    try:
        return torch.tensor(read_image(path, info.channels, size, known)) / 255
    except TwoReadings as error:
        zero, top = json.loads(error.former.partition("=")[2])
        log.warning("%s is read with %g as black and %g as white, since the run knows no range.", error.what, zero, top)
        return torch.tensor(read_image(path, info.channels, size, (zero, top))) / 255
