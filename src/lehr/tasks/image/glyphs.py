"""Capital letters and digits, drawn from the fonts that ship with matplotlib."""

import random
import string
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lehr.tasks.image.reading import squared

CHARACTERS = string.digits + string.ascii_uppercase

_FAMILIES = ("DejaVuSans", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
_CANVAS = 84


def draw_glyphs(characters: list[str], size: int) -> Iterator[np.ndarray]:
    """(1, size, size) bytes for each character, in a random font, slightly scaled and turned."""
    folder, dice = Path(matplotlib.get_data_path(), "fonts", "ttf"), random.Random(0)
    paths = [
        path for path in sorted(folder.glob("*.ttf")) if path.stem.startswith(_FAMILIES) and "Display" not in path.stem
    ]
    fonts = [ImageFont.truetype(path, points) for path in paths for points in (66, 70, 74)]
    for character in characters:
        font, canvas = dice.choice(fonts), Image.new("L", (_CANVAS, _CANVAS))
        left, top, right, bottom = font.getbbox(character)
        ImageDraw.Draw(canvas).text(((_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2), character, 255, font)
        yield squared(canvas.rotate(dice.uniform(-4, 4), Image.Resampling.BILINEAR), 1, size)
