"""`mining.resample`."""

import numpy as np
from numba import prange

from lehr.core.kernels import kernel
from lehr.tasks.graph.kernels.losses import NEVER, exponentials
from lehr.tasks.graph.kernels.rows import ZERO, Array, vectorised
from lehr.tasks.graph.kernels.tiles import shares

_BLOCK = 64  # most blocks hold no draw, and are passed over by their sum


@vectorised
def _sum(values: Array) -> np.float32:
    total = ZERO
    for j in range(len(values)):
        total += values[j]
    return total


@kernel("void(f4[:, ::1], b1[:, ::1], f4[:, ::1], f4, i8, i8[:, ::1], f4[:, ::1])")
def resample(
    scores: Array, usable: Array, points: Array, temperature: float, threads: int, places: Array, log_chances: Array
) -> None:
    (batch, width), count = scores.shape, points.shape[1]
    chunks = shares(batch, batch, threads)
    for chunk in prange(chunks):
        logits, masses = np.empty(width, np.float32), np.empty(width, np.float32)
        for i in range(chunk * batch // chunks, (chunk + 1) * batch // chunks):
            for j in range(width):
                score = scores[i, j]
                logits[j] = score if usable[i, j] else NEVER
            total, passed, drawn = exponentials(logits, temperature, masses)[1], 0.0, 0
            for start in range(0, width, _BLOCK):
                mass = _sum(masses[start : start + _BLOCK])
                if drawn < count and passed + mass > points[i, drawn] * total:
                    reached = passed
                    for j in range(start, min(width, start + _BLOCK)):
                        reached += masses[j]
                        while drawn < count and masses[j] > 0 and reached > points[i, drawn] * total:
                            places[i, drawn], log_chances[i, drawn] = j, np.log(masses[j] / total)
                            drawn += 1
                passed += mass
            for rest in range(drawn, count):  # in an empty row, or past a rounded end
                places[i, rest], log_chances[i, rest] = 0, -np.inf
