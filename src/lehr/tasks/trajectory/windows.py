"""Windows: a person at one moment, with what could be seen up to it and what came after.

Every position is an offset from that person's present one, taken in float64, so the world's origin never matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lehr.tasks.trajectory.recording import Recording


@dataclass(frozen=True)
class Tracks:
    """What a forecaster knows of its data: how windows are cut, and how the files were read, which `predict` repeats.

    Args:
        observed: How many steps are seen, the present among them.
        predicted: How many steps are forecast.
        neighbours: The most neighbours that the model sees.
        radius: The metres or pixels within which a person is a neighbour.
        synthetic: Whether the tracks are those of the simulated crowd.
        content: A fingerprint of the tracks.
        frame_step: The frames in a step; None for the spacing of a person's rows.
        unit: The files' unit, or the metres in one, if it was given.
        table_options: The delimiter, header, columns, encoding and quoting, as far as they were given.
        scale: The length, in the data's metres or pixels, that the model takes for a walker's metre.
        pixel: `"unit"` if lengths are in pixels, and `"known"` if each recording says how long its pixel is.
        kinds: The kinds of agent. In a batch they are numbered from 1, and 0 is any other.
        class_column: The column with the kind of agent, by name or position, or `"auto"`.
        homography: The 3 × 3 matrix that took the files' (x, y, 1) to the ground.
        step_seconds: How long a step lasts, if that is known.
        background: The path of a picture of the scene.
        background_extent: That picture's left, right, bottom and top in the files' coordinates.
        trained_on: Hashes of a sample of the training tracks, by which an overlap with other data is found.
        held_out: The same for the validation and test tracks.
    """

    observed: int
    predicted: int
    neighbours: int
    radius: float
    synthetic: bool = False
    content: str = ""
    frame_step: float | None = None
    unit: str | float | None = None
    table_options: dict | None = None
    scale: float = 1.0
    pixel: str | None = None
    kinds: tuple[str, ...] = ()
    class_column: int | str | None = None
    homography: list[list[float]] | None = None
    step_seconds: float | None = None
    background: str | None = None
    background_extent: tuple[float, float, float, float] | None = None
    trained_on: tuple[int, ...] = field(default=(), repr=False)
    held_out: tuple[int, ...] = field(default=(), repr=False)

    @property
    def in_pixels(self) -> bool:
        """Whether lengths are in pixels, and not in metres."""
        return self.pixel == "unit"


class Past(NamedTuple):
    """All that a forecast may depend on. Row 0 of each window is the person; then the nearest neighbours.

    Attributes:
        positions: (batch, 1 + neighbours, observed, 2), 0 where not seen; the last step is the present.
        seen: (batch, 1 + neighbours, observed).
    """

    positions: Tensor
    seen: Tensor


class Batch(NamedTuple):
    """Windows with their `future`: (batch, 1 + neighbours, predicted, 2), NaN where a neighbour is gone."""

    past: Past
    future: Tensor


class DetailedBatch(NamedTuple):
    """A `Batch` with the kinds of agent, (batch, 1 + neighbours), and the length of a pixel, (batch,)."""

    past: Past
    future: Tensor
    kinds: Tensor
    pixel: Tensor


def kinds_of(batch: Batch | DetailedBatch) -> Tensor | None:
    return batch.kinds if isinstance(batch, DetailedBatch) else None


class Windows:
    """The windows of some recordings: by default, those with a whole future and `min_observed` steps seen."""

    def __init__(self, recordings: list[Recording], shape: Tracks, min_observed: int, only_last: bool = False) -> None:
        self.recordings, self.observed = recordings, shape.observed
        self.is_detailed = bool(shape.kinds or shape.pixel)
        parts, first = [], 0
        for recording in recordings:
            track = _tracks(recording, np.arange(1 - shape.observed, shape.predicted + 1))
            seen = ~np.isnan(track[..., 0])
            is_whole = seen[:, shape.observed :].all(1) & (seen[:, : shape.observed].sum(1) >= min_observed)
            chosen = np.flatnonzero(recording.times == recording.times.max() if only_last else is_whole)
            near, offset = _nearest(recording, chosen, shape.neighbours, shape.radius)
            pixel = np.full(len(chosen), recording.pixel or 1, np.float32)
            parts.append((track, near + first, offset, _numbered(recording, shape.kinds), pixel))
            first += len(track)
        self.tracks, self.people, self.offsets, self.kinds, self.pixels = (
            torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True)
        )

    def __len__(self) -> int:
        return len(self.people)

    def __getitem__(self, indices: Tensor) -> Batch | DetailedBatch:
        people = self.people[indices]
        tracks = self.tracks.index_select(0, people.flatten()).unflatten(0, people.shape)
        tracks += self.offsets[indices, :, None]
        past = tracks[:, :, : self.observed]
        batch = Batch(Past(past.nan_to_num(), ~past[..., 0].isnan()), tracks[:, :, self.observed :])
        return DetailedBatch(*batch, self.kinds[people], self.pixels[indices]) if self.is_detailed else batch

    def busiest(self, most: int) -> tuple[Recording, Tensor, np.ndarray]:
        """Of the moment with the most windows: its recording, up to `most` of them, and their rows in it."""
        rows, starts = self.people[:, 0].numpy(), np.cumsum([0, *(len(each.times) for each in self.recordings)])
        places = np.searchsorted(starts, rows, side="right") - 1
        moments = np.column_stack([places, np.concatenate([each.times for each in self.recordings])[rows]])
        distinct, counts = np.unique(moments, axis=0, return_counts=True)
        place, time = distinct[counts.argmax()]
        chosen = np.flatnonzero((moments == (place, time)).all(1))[:most]
        return self.recordings[place], torch.from_numpy(chosen), rows[chosen] - starts[place]


def _numbered(recording: Recording, kinds: Sequence[str]) -> np.ndarray:
    if recording.kinds is None:
        return np.zeros(len(recording.times), np.int64)
    numbers = {kind: number for number, kind in enumerate(kinds, start=1)}
    return np.array([numbers.get(kind, 0) for kind in recording.kinds], np.int64)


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
