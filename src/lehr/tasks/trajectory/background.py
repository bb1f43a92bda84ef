"""A picture of the scene, for plots to lie over."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import ImageOps

from lehr.errors import InputError
from lehr.files.images import opened_image
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Tracks

log = logging.getLogger(__name__)

Extent: TypeAlias = tuple[float, float, float, float]
"""Left, right, bottom and top."""

_LONGEST_SIDE = 2000


@dataclass(frozen=True)
class Background:
    """A picture of the scene, with its `extent` in the coordinates of the tracks' files."""

    path: Path
    picture: np.ndarray
    extent: Extent

    @classmethod
    def if_usable(cls, shape: Tracks, recordings: Sequence[Recording]) -> "Background | None":
        """`under`, with a warning in place of an error: a run's picture may be gone, or be of another scene."""
        try:
            return cls.under(shape, recordings)
        except InputError as error:
            log.warning("The run's background is left out: %s", str(error).partition("\n")[0])
            return None

    @classmethod
    def under(cls, shape: Tracks, recordings: Sequence[Recording]) -> "Background | None":
        """The picture that `shape` names, if any, once it is seen to hold these tracks."""
        if shape.background is None:
            if shape.background_extent:
                raise InputError("data.background_extent places a picture, so it needs data.background.")
            return None
        with opened_image(path := Path(shape.background), key="data.background") as image:
            picture = ImageOps.exif_transpose(image).convert("RGB")
        extent = shape.background_extent or (-0.5, picture.width - 0.5, picture.height - 0.5, -0.5)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        background = cls(path, np.asarray(picture), extent)
        background._require_to_hold(recordings, bool(shape.background_extent))
        return background

    def _require_to_hold(self, recordings: Sequence[Recording], has_own_extent: bool) -> None:
        """Tracks that lie beside the picture, or all in a corner of it, are in other coordinates."""
        if not recordings:
            return
        points = np.concatenate([each.as_in_file(each.positions) for each in recordings])
        low, high = np.sort(np.reshape(self.extent, (2, 2))).T
        is_inside = ((low <= points) & (points <= high)).all(1)
        is_in_metres = all(r.metres_per_unit == 1 and not r.in_pixels and r.homography is None for r in recordings)
        if is_inside.mean() < 0.5 or (low == high).any() or (is_in_metres and not has_own_extent):
            (left, bottom), (right, top) = points.min(0), points.max(0)
            raise InputError(
                f"{self.path} spans x from {low[0]:g} to {high[0]:g} and y from {low[1]:g} to {high[1]:g}, but the "
                f"tracks span {left:g} to {right:g} and {bottom:g} to {top:g}{' metres' * is_in_metres}.\n"
                f"{'If they are in its pixels, set data.unit=px. Otherwise give' if is_in_metres else 'Give'} "
                "its edges in the tracks' coordinates: data.background_extent=[LEFT,RIGHT,BOTTOM,TOP]."
            )
