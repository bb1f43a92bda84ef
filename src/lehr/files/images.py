"""Opening a user's picture, so that whatever is wrong with it ends in a message."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from lehr.errors import InputError

_PILLOWS_MOST_PIXELS = 178_956_970


@contextmanager
def opened_image(
    path: Path,
    page: int = 0,
    formats: tuple[str, ...] | None = None,
    most_pixels: int = _PILLOWS_MOST_PIXELS,
    key: str | None = None,
) -> Iterator[Image.Image]:
    """Pillow decodes lazily, so faults inside the block are reported too. `key` is the option that named the file."""
    name = f"{key}={path}" if key else path
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            image.seek(page)
            if image.width * image.height > most_pixels:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{name} has more than {most_pixels:,} pixels, the most that Lehr reads.") from None
    except FileNotFoundError:
        raise InputError(f"{name}: no such file.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        if key:
            raise InputError(f"{name}: it is not a picture that Pillow reads.") from error
        raise InputError(f"{name} is damaged, or is not an image that Pillow reads. Move it away.") from error
