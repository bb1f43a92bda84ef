"""How long a walker's metre is in a set of tracks, so that pixels, metres and cars all look alike to the model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from torch import Tensor

from lehr.errors import InputError
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Tracks

log = logging.getLogger(__name__)

_WALKERS_STRIDE = 0.5  # metres in a step of 0.4 s
_GRID = 4096


def scale_by_pace(recordings: Sequence[Recording]) -> float:
    """The length of a walker's metre in these tracks, by how fast they move.

    The pace is the stride below which half of all distance is covered, so those who stand do not count.
    """
    moves = np.concatenate([np.empty((0, 2)), *(each.moves() for each in recordings)])
    if not moves.any():
        return 1.0
    steady = median_filter(moves, (9, 1))  # without a tracker's jitter, and its jumps from one agent to another
    covered = (strides := np.sort(np.hypot(*(steady if steady.any() else moves).T))).cumsum()
    return float(strides[np.searchsorted(covered, covered[-1] / 2)] / _WALKERS_STRIDE)


def scale_beside(run: Tracks, recordings: Sequence[Recording], prefix: str) -> float:
    """For new tracks: the run's own scale, unless only one of the two is in pixels."""
    if not (run.in_pixels or recordings[0].in_pixels):
        return run.scale
    own, unit = scale_by_pace(recordings), "px" if recordings[0].in_pixels else "m"
    steps = sum(int(each.moves().any(1).sum()) for each in recordings)
    if recordings[0].in_pixels != run.in_pixels:
        if steps == 0:
            raise InputError(
                f"nobody moves in {recordings[0].name}, so its scale is unknown. Give it as {prefix}scale."
            )
        log.info("By the pace of these tracks, a walker's metre is %.4g %s. %sscale sets it.", own, unit, prefix)
        return own
    if steps > 50 and not 0.4 < own / run.scale < 2.5:
        said = f"These tracks move {own / run.scale:.2g} times as fast as the run's."
        log.warning(
            "%s If they are from another camera, set %sscale=%.4g; if in metres, %sunit=m.", said, prefix, own, prefix
        )
    return run.scale


def snapped(recording: Recording, scale: float) -> Recording:
    """On a grid of a quarter of a walker's millimetre, which `on_the_grid` finds again from float32.

    Training magnifies the least rounding. With this, the same tracks in two units train the very same weights.
    """
    if scale == 1 or len(recording.times) == 0:
        return recording
    cells = ((recording.positions - recording.positions[0]) / scale * _GRID).round()
    return replace(recording, positions=recording.positions[0] + cells / _GRID * scale)


def on_the_grid(offsets: Tensor, scale: float) -> Tensor:
    """Offsets of `snapped` tracks, in a walker's metres."""
    return offsets if scale == 1 else (offsets * (_GRID / scale)).round() / _GRID + 0.0  # which makes −0 into 0


def warn_of_odd_pace(recording: Recording, prefix: str) -> None:
    """Warn if people move too fast or slowly. Pixels have no usual pace, and a file with classes may hold cars."""
    if recording.in_pixels or len(strides := np.hypot(*recording.moves().T)) <= 50:
        return
    if not 0.12 < (stride := np.quantile(strides, 0.9)) < (3 if recording.kinds is None else 20):
        cause = "homography" if recording.homography is not None else "unit" if stride > 1 else "frame_step"
        said = f"In {recording.name} the faster people move {stride:.3g} m a step; walkers do about 0.5."
        log.warning("%s Check %s%s.", said, prefix, cause)
