"""Pictures for `Task.media`, made without pyplot's global state or a screen."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lehr.core.results import Table
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.files.fonts import make_legible


def new_figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save_figure(figure: Figure, path: Path) -> None:
    kind, picture = path.suffix[1:].lower(), io.BytesIO()
    if kind not in ("png", "jpg", "jpeg", "svg", "pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .jpg, .svg or .pdf.")
    make_legible(figure)
    has_images = any(axes.images for axes in figure.axes)  # their fixed shape can push labels off the edge
    figure.savefig(picture, format=kind, dpi=110, bbox_inches="tight" if has_images else None)
    write_output(path, picture.getbuffer())


def save_media(item: Figure | Table, folder: Path, name: str) -> Path:
    if isinstance(item, Table):
        write_output(path := folder / f"{name}.csv", item.to_csv())
    else:
        save_figure(item, path := folder / f"{name}.png")
    return path


def as_typed(label: str, most_characters: int = 40) -> str:
    """A user's label, shortened, that matplotlib will not read as a formula."""
    short = label if len(label) <= most_characters else "…" + label[1 - most_characters :]
    return short.replace("$", r"\$")
