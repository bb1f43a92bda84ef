"""Pictures of images side by side, folders of single ones, and exported weights."""

import io
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn

from lehr import progress
from lehr.core import Prediction, Table
from lehr.core.figures import as_typed, new_figure
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.files.folders import visible_files
from lehr.tasks.image.inputs import read_images as read_images  # programs import it from here
from lehr.values import amount

MOST_IN_A_PICTURE = 10_000

_GAP = 2
_ROWS_SHOWN = 20


def tiled(images: Tensor, columns: int) -> np.ndarray:
    """(height, width, 3) bytes, with white between the images."""
    padded = nn.functional.pad(
        images.expand(-1, 3, -1, -1), (0, _GAP, 0, _GAP, 0, 0, 0, -len(images) % columns), value=1
    )
    picture = padded.unflatten(0, (-1, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return (255 * picture[:-_GAP, :-_GAP]).round().byte().numpy()


def grid(images: Tensor, columns: int, row_names: Sequence[str] = (), column_names: Sequence[str] = ()) -> Figure:
    rows, pitch = -(-len(images) // columns), images.shape[-1] + _GAP
    figure, (axes,) = new_figure(0.6 * columns + 1.2, 0.6 * rows + 0.2)
    axes.imshow(tiled(images, columns), interpolation="nearest")
    axes.set_yticks([(row + 0.5) * pitch for row in range(len(row_names))], [as_typed(name, 16) for name in row_names])
    axes.set_xticks([(column + 0.5) * pitch - _GAP for column in range(len(column_names))], column_names, fontsize=9)
    axes.tick_params(top=False, bottom=False, labeltop=True, labelbottom=False)
    axes.set(frame_on=False)
    return figure


def captioned(images: Sequence[Tensor], captions: Sequence[Sequence[str]], columns: int = 8) -> Figure:
    """A figure of images, each under a caption of a few short lines."""
    rows = -(-len(images) // columns)
    figure, cells = new_figure(1.1 * columns, 1.6 * rows, rows, columns)
    for axes, image, lines in zip(cells, images, captions, strict=False):
        axes.imshow(tiled(image[None], 1), interpolation="nearest")
        axes.set_title("\n".join(as_typed(line, 16) for line in lines), fontsize=8)
    for axes in cells:
        axes.set_axis_off()
    return figure


def is_folder(out: Path) -> bool:
    """Whether `out` names a folder, not a picture. A folder must be empty, so that nothing in it is lost."""
    if out.is_dir() and visible_files(out):
        raise InputError(f"out={out} is a folder that has files already. Name a new one.")
    if not (out.is_dir() or (not out.suffix and not out.exists())):
        _format_of(out)
    return out.is_dir() or not out.suffix


def write_samples(
    batches: Iterable[tuple[Tensor, Sequence[Tensor]]], labels: Sequence[str | None], out: Path | None, with_codes: bool
) -> Prediction:
    """Write each sample into the folder `out` as it comes, or all into the picture `out`, and list them.

    Args:
        batches: for each, its (batch, codes) codes and its images. Without `out`, no images are needed.
        labels: one for each sample.
    """
    count, folder = len(labels), out if out and is_folder(out) else None
    if out and not folder and count > MOST_IN_A_PICTURE:
        raise InputError(f"n={count}: one picture takes {MOST_IN_A_PICTURE:,} at most. Name a folder as out.")
    names = [f"{number:0{len(str(count - 1))}}.png" for number in range(count)]
    codes, picture = list[list[int]](), list[Tensor]()
    with progress.showing("Drawing samples"):
        for drawn, images in batches:
            if folder:
                for number, image in enumerate(images, len(codes)):
                    progress.at(folder, number, count)
                    save_image(image, folder / names[number])
            else:
                picture += images
            codes += drawn.tolist()
        if folder:
            write_output(
                folder / "samples.csv", Table(("file", "label"), list(zip(names, labels, strict=True))).to_csv()
            )
        elif out:
            save_grid(torch.stack(picture), math.ceil(math.sqrt(count)), out)
    columns = {"sample": range(count), "label": labels} | ({"file": names} if folder else {})
    table = Table((*columns, "codes"), list(zip(*columns.values(), codes, strict=True)))
    what = amount(count, "sample")
    title = f"{what}, in {out}" if out else f"{what}. To see the result, add out=grid.png"
    return Prediction(title, table) if with_codes else briefly(title, table, is_written=bool(out))


def briefly(title: str, table: Table, is_written: bool) -> Prediction:
    """A prediction whose printed table has no codes and, if it has been written to files, only its first rows."""
    shown = [place for place, name in enumerate(table.columns) if name != "codes"]
    rows = [[row[place] for place in shown] for row in table.rows[: _ROWS_SHOWN if is_written else None]]
    title += f". These are the first {len(rows)} rows:" * (len(rows) < len(table.rows))
    return Prediction(title, table, Table([table.columns[place] for place in shown], rows))


def in_batches(images: Tensor) -> Iterable[Tensor]:
    return images.split(max(1, 2**18 // images.shape[-1] ** 2))


def save_image(image: Tensor, path: Path) -> None:
    """Write one image, in grey if it has one channel."""
    pixels = tiled(image[None], 1)
    _save(pixels[..., 0] if len(image) == 1 else pixels, path)


def save_grid(images: Tensor, columns: int, path: Path) -> None:
    _save(tiled(images, columns), path)


def _save(pixels: np.ndarray, path: Path) -> None:
    Image.fromarray(pixels).save(picture := io.BytesIO(), _format_of(path))
    write_output(path, picture.getbuffer())


def _format_of(path: Path) -> str:
    kind = Image.registered_extensions().get(path.suffix.lower(), "")
    if kind not in ("PNG", "JPEG", "WEBP", "TIFF", "BMP"):
        raise InputError(f"out={path}: a picture's name must end in .png, .jpg, .webp, .tif or .bmp.")
    return kind


def export(model: nn.Module, settings: dict[str, Any], folder: Path, without: str | None = None) -> None:
    """Write model.safetensors and config.json. `without` begins the names of weights that only training needs."""
    weights = {name: each for name, each in model.state_dict().items() if not (without and name.startswith(without))}
    save_file({name: weight.contiguous() for name, weight in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model": type(model).__name__} | settings, indent=2) + "\n")
