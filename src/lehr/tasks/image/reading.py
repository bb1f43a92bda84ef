"""Images of any mode and size, as squares of 8-bit grey or colour."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lehr.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
MAX_PIXELS = 150_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels, the most that Lehr reads.") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not an image. Move it away.") from error


def is_grey(path: Path) -> bool:
    with _opened(path) as image:
        return image.mode.partition(";")[0] in ("1", "L", "LA", "I", "F")


def read_image(path: Path, channels: int, size: int) -> np.ndarray:
    with _opened(path) as image:
        image.draft(None, (4 * size, 4 * size))  # a JPEG is then decoded at a fraction of its size
        return squared(ImageOps.exif_transpose(image), channels, size)


def squared(image: Image.Image, channels: int, size: int) -> np.ndarray:
    """(channels, size, size) bytes: the central square, with what is transparent laid on white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        values = np.asarray(image, np.float32)
        full_scale = 65535 if image.mode != "F" or values.max() > 255 else 1 if values.max() <= 1 else 255
        image = Image.fromarray(as_bytes(values, full_scale))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(size, size, channels).transpose(2, 0, 1)


def as_bytes(values: np.ndarray, full_scale: float, zero: float = 0) -> np.ndarray:
    return ((values.astype(np.float32) - zero) * (255 / (full_scale - zero))).round().clip(0, 255).astype(np.uint8)
