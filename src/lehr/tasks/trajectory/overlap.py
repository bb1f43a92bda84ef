"""Which tracks a run has trained on, whatever their files are called now and however they are cut.

A run keeps a sketch: the smallest hashes of its stretches of track. Any stretch with as small a hash can be looked up.
"""

from collections.abc import Sequence

import numpy as np

from lehr.tasks.trajectory.recording import Recording

_KEPT = 2048
_STRETCH = 4
_BY_CHANCE = 0.02


def sketch(recordings: Sequence[Recording]) -> tuple[int, ...]:
    hashes = np.concatenate([np.empty(0, np.int64), *map(_hashes, recordings)])
    return tuple(np.unique(hashes)[:_KEPT].tolist())


def share_in(trained_on: Sequence[int], other: Sequence[int]) -> float:
    """About how much of the other sketch's tracks were trained on. As little as chance may give counts as none."""
    known = np.array(other, np.int64)
    known = known[known <= trained_on[-1]] if len(trained_on) == _KEPT else known
    found = int(np.isin(known, trained_on).sum())
    return found / len(known) if found >= max(3, _BY_CHANCE * len(known)) else 0.0


def _hashes(recording: Recording) -> np.ndarray:
    """Of each few positions in a row, to two decimals. Standing still says nothing of an overlap."""
    if len(recording.times) < _STRETCH:
        return np.empty(0, np.int64)
    cells = (recording.positions * 100).round().astype(np.int64).view(np.uint64)
    moves = recording.continues() & (cells[1:] != cells[:-1]).any(1)
    starts = np.flatnonzero(np.lib.stride_tricks.sliding_window_view(moves, _STRETCH - 1).all(1))
    hashes = np.zeros(len(starts), np.uint64)
    for coordinate in (cells[starts + later, axis] for later in range(_STRETCH) for axis in (0, 1)):
        hashes = (hashes ^ hashes >> np.uint64(29) ^ coordinate) * np.uint64(0x9E3779B97F4A7C15)
    return (hashes >> np.uint64(16)).astype(np.int64)
