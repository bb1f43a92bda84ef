"""The 3 × 3 matrix that takes a picture's (x, y, 1) to the ground, in metres."""

from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import AfterValidator

from lehr.errors import InputError
from lehr.files.rows import TableOptions, read_rows


def _not_a_list(path: Path) -> Path:
    if str(path).startswith("[["):
        raise ValueError("it must be three rows of three numbers")
    return path


Homography: TypeAlias = list[list[float]] | Annotated[Path, AfterValidator(_not_a_list)]
"""Its three rows, or a file of them."""


def read_homography(source: Homography | None) -> np.ndarray | None:
    if source is None:
        return None
    try:
        matrix = np.asarray_chkfinite(_numbers(source) if isinstance(source, Path) else source, float).reshape(3, 3)
    except (ValueError, EOFError):
        raise InputError(
            f"data.homography={source} must be three rows of three numbers, with no header or index."
        ) from None
    if abs(np.linalg.det(matrix)) <= 1e-13 * _largest_product(matrix):
        raise InputError(f"data.homography={source} has no inverse, so it does not map a picture to the ground.")
    return matrix


def _numbers(path: Path) -> np.ndarray | list[str]:
    """Its nine numbers, also from between the brackets of JSON or of NumPy's `print`."""
    if not path.is_file():
        raise InputError(f"data.homography={path}: no such file.")
    if path.suffix.lower() == ".npy":
        return np.load(path)
    rows = (cells for _, cells in read_rows(path, 3, TableOptions(), lambda cells: len(cells) == 3))
    cells = (cell.strip("[], ") for row in rows if any(row) and row[0][:1] != "#" for cell in row)
    return [cell.replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in cells if cell]


def _largest_product(matrix: np.ndarray) -> float:
    """Of the determinant's six terms. A rank would depend on the units, and map coordinates run to millions."""
    return max(np.abs(np.diag(np.roll(each, shift, 1)).prod()) for each in (matrix, matrix[::-1]) for shift in range(3))


def projected(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    lifted = points @ matrix[:, :2].T + matrix[:, 2]
    return lifted[..., :2] / lifted[..., 2:]


def on_the_ground(points: np.ndarray, matrix: np.ndarray, source: Path) -> np.ndarray:
    depths = points @ matrix[2, :2] + matrix[2, 2]
    if len(beyond := points[depths * np.median(depths) <= 0]):
        raise InputError(
            f"{len(beyond):,} positions in {source}, such as ({beyond[0, 0]:g}, {beyond[0, 1]:g}), lie beyond the "
            "horizon of data.homography.\nIt must take the picture's (x, y, 1) to the ground. "
            "Check that it is neither transposed nor the inverse."
        )
    return projected(points, matrix)
