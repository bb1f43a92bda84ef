"""Windows: a person at one moment, with what could be seen up to it and what came after.

Every position is an offset from that person's present one, taken in float64, so the world's origin never matters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lehr.tasks.trajectory.recording import Recording


@dataclass(frozen=True)
class Tracks:
    """How windows are cut, and how the run's own files were read, which `predict` repeats."""

    observed: int
    predicted: int
    neighbours: int
    radius: float
    synthetic: bool = False
    content: str = ""
    frame_step: float | None = None
    unit: str | float | None = None
    table_options: dict | None = None


class Past(NamedTuple):
    """All that a forecast may depend on. Row 0 of each window is the person; then the nearest neighbours.

    Attributes:
        positions: (batch, 1 + neighbours, observed, 2), 0 where not seen; the last step is the present.
        seen: (batch, 1 + neighbours, observed).
    """

    positions: Tensor
    seen: Tensor


class Batch(NamedTuple):
    """`future` is (batch, 1 + neighbours, predicted, 2), NaN where a neighbour is gone."""

    past: Past
    future: Tensor


class Windows:
    """The windows of some recordings: by default, those with a whole future and `min_observed` steps seen."""

    def __init__(self, recordings: list[Recording], shape: Tracks, min_observed: int, only_last: bool = False) -> None:
        self.observed = shape.observed
        parts, first = [], 0
        for recording in recordings:
            track = _tracks(recording, np.arange(1 - shape.observed, shape.predicted + 1))
            seen = ~np.isnan(track[..., 0])
            is_whole = seen[:, shape.observed :].all(1) & (seen[:, : shape.observed].sum(1) >= min_observed)
            chosen = np.flatnonzero(recording.times == recording.times.max() if only_last else is_whole)
            near, offset = _nearest(recording, chosen, shape.neighbours, shape.radius)
            parts.append((track, near + first, offset))
            first += len(track)
        self.tracks, self.people, self.offsets = (torch.from_numpy(np.concatenate(p)) for p in zip(*parts, strict=True))

    def __len__(self) -> int:
        return len(self.people)

    def __getitem__(self, indices: Tensor) -> Batch:
        people = self.people[indices]
        tracks = self.tracks.index_select(0, people.flatten()).unflatten(0, people.shape)
        tracks += self.offsets[indices, :, None]
        past = tracks[:, :, : self.observed]
        return Batch(Past(past.nan_to_num(), ~past[..., 0].isnan()), tracks[:, :, self.observed :])


def _tracks(recording: Recording, shifts: np.ndarray) -> np.ndarray:
    """(rows, shifts, 2): where each row's person is, that many steps away, from where they are now; or NaN."""
    result = np.full((len(recording.times), len(shifts), 2), np.nan, np.float32)
    if len(result):
        keys = recording.agents * (np.ptp(recording.times) + 2 * len(shifts)) + recording.times
        for column, shift in enumerate(shifts):
            places = np.searchsorted(keys, keys + shift).clip(max=len(keys) - 1)
            found = keys[places] == keys + shift
            result[found, column] = recording.positions[places[found]] - recording.positions[found]
    return result


def _nearest(recording: Recording, chosen: np.ndarray, count: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """For each chosen row, itself and the nearest rows of its moment: their numbers, and offsets (NaN if absent)."""
    if len(chosen) == 0:
        return np.empty((0, 1 + count), np.int64), np.empty((0, 1 + count, 2), np.float32)
    # Moments lie more than a radius apart on a third axis, so that one tree serves them all.
    points = np.column_stack([recording.positions - recording.positions[0], recording.times * 2.0 * radius])
    _, rows = KDTree(points).query(points[chosen], [*range(1, count + 2)], distance_upper_bound=radius)
    is_other = rows != chosen[:, None]
    is_other[is_other.all(1), -1] = False  # more people on one spot than there are places
    rows = np.column_stack([chosen, rows[is_other].reshape(len(chosen), count)])
    is_present = rows < len(points)
    rows = np.where(is_present, rows, 0)
    offsets = recording.positions[rows] - recording.positions[chosen, None]
    return rows, np.where(is_present[..., None], offsets, np.nan).astype(np.float32)
