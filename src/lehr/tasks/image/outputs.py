"""Pictures of images side by side, and exported weights."""

import io
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn

from lehr.core.figures import as_typed, new_figure
from lehr.errors import InputError, TwoReadings
from lehr.files.atomic import write_output
from lehr.tasks.image.reading import read_image
from lehr.tasks.image.store import Images

log = logging.getLogger(__name__)

_GAP = 2


def read_images(paths: Sequence[Path], info: Images, not_to_be: Path | None) -> Tensor:
    if not_to_be and not_to_be.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{not_to_be} is an input. Write to another file.")

    def read(path: Path) -> np.ndarray:
        known = (info.value_range[0], info.value_range[1]) if info.value_range else None
        try:
            return read_image(path, info.channels, info.size, known)
        except TwoReadings as error:
            zero, top = json.loads(error.former.partition("=")[2])
            log.warning(
                "%s is read with %g as black and %g as white, since the run knows no range.", error.what, zero, top
            )
            return read_image(path, info.channels, info.size, (zero, top))

    return torch.from_numpy(np.stack(list(map(read, paths)))) / 255


def tiled(images: Tensor, columns: int) -> np.ndarray:
    """(height, width, 3) bytes, with white between the images."""
    padded = nn.functional.pad(
        images.expand(-1, 3, -1, -1), (0, _GAP, 0, _GAP, 0, 0, 0, -len(images) % columns), value=1
    )
    picture = padded.unflatten(0, (-1, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return (255 * picture[:-_GAP, :-_GAP]).round().byte().numpy()


def grid(images: Tensor, columns: int, row_names: Sequence[str] = ()) -> Figure:
    rows, pitch = -(-len(images) // columns), images.shape[-1] + _GAP
    figure, (axes,) = new_figure(0.6 * columns + 1.2, 0.6 * rows + 0.2)
    axes.imshow(tiled(images, columns), interpolation="nearest")
    axes.set_yticks([(row + 0.5) * pitch for row in range(len(row_names))], [as_typed(name, 16) for name in row_names])
    axes.set(xticks=[], frame_on=False)
    return figure


def save_grid(images: Tensor, columns: int, path: Path) -> None:
    kind, picture = Image.registered_extensions().get(path.suffix.lower()), io.BytesIO()
    if kind not in ("PNG", "JPEG", "WEBP", "TIFF", "BMP"):
        raise InputError(f"out={path}: a picture's name must end in .png, .jpg, .webp, .tif or .bmp.")
    Image.fromarray(tiled(images, columns)).save(picture, kind)
    write_output(path, picture.getbuffer())


def export(model: nn.Module, settings: dict[str, Any], folder: Path) -> None:
    save_file({name: weight.contiguous() for name, weight in model.state_dict().items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model": type(model).__name__} | settings, indent=2) + "\n")
