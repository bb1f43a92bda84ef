"""Images of any mode and size, as squares of 8-bit grey or colour."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.TiffImagePlugin import TiffImageFile

from lehr.files.images import opened_image
from lehr.tasks.image.ranges import Range, as_bytes, range_of

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
MAX_PIXELS = 150_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


def _opened(path: Path, page: int = 0) -> AbstractContextManager[Image.Image]:
    return opened_image(path, page, _FORMATS, MAX_PIXELS)


class Kind(NamedTuple):
    """`depth` is "" for 8 bits, and otherwise says what sort of numbers the pixels are."""

    is_grey: bool
    depth: str
    pages: list[int]


def kind_of_image(path: Path) -> Kind:
    """Each page of a TIFF is an image, apart from previews. An animation is its first frame."""
    with _opened(path) as image:
        is_grey, depth = image.mode.partition(";")[0] in ("1", "L", "LA", "I", "F"), _depth(image)
        if not isinstance(image, TiffImageFile):
            return Kind(is_grey, depth, [0])
        return Kind(
            is_grey,
            depth,
            [
                page.tell()
                for page in ImageSequence.Iterator(image)
                if not (page.tell() and image.tag_v2.get(254, 0) & 1)
            ],
        )


def _depth(image: Any) -> str:
    if image.mode.startswith(("I", "F")):
        return image.mode[0]
    return "I" if image.tile and _DEEP_COLOUR.search(str(image.tile[0].args)) else ""


def deep_values(path: Path, page: int) -> np.ndarray:
    """The numbers in an image of more than 8 bits."""
    with _opened(path, page) as image:
        if image.mode.startswith(("I", "F")):
            return np.asarray(ImageOps.exif_transpose(image))
        high = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    with _opened(
        path, page
    ) as opened:  # Pillow keeps a colour's high byte. Told the other byte order, it gives the low.
        again: Any = opened
        again.tile = [tile._replace(args=_other_order(tile.args)) for tile in again.tile]
        return high.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(again))[..., :3]


def _other_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return (_other_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + ("L" if arguments[-1] == "B" else "B")


def read_image(
    path: Path, channels: int, size: int | None, value_range: Range | None = None, page: int = 0
) -> np.ndarray:
    """`value_range` is for more than 8 bits. Without it, this image alone must tell."""
    with _opened(path, page) as image:
        if _depth(image):
            is_colour = not image.mode.startswith(("I", "F"))
            values = deep_values(path, page)
            if (value_range := value_range or range_of([values], path)) != (0, 65535) or not is_colour:
                return squared(Image.fromarray(as_bytes(values, value_range)), channels, size)
        if size:
            image.draft(None, (4 * size, 4 * size))  # a JPEG is then decoded at a fraction of its size
        return squared(ImageOps.exif_transpose(image), channels, size)


def squared(image: Image.Image, channels: int, size: int | None) -> np.ndarray:
    """(channels, size, size) bytes: the central square, or with no size all of it. What is transparent is white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if size and image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(image.height, image.width, channels).transpose(2, 0, 1)
