"""The fused CPU form of `distances.plain_distances` and its gradient.

Each output row belongs to one thread and is summed in a fixed order, so no result depends on the thread count.
"""

import numpy as np
from numba import njit, prange

from lehr.core.kernels import kernel

Array = np.ndarray


@kernel("void(f4[:, ::1], f4[:, ::1], i8[:, ::1], i8, f4[:, ::1])", reorder_sums=True)
def forward(queries: Array, table: Array, candidates: Array, p: int, result: Array) -> None:
    for i in prange(len(queries)):
        query = queries[i]
        for k in range(candidates.shape[1]):
            entity, total = table[candidates[i, k]], np.float32(0)
            if p == 1:
                for d in range(len(query)):
                    total += abs(query[d] - entity[d])
            else:
                for d in range(len(query)):
                    total += (query[d] - entity[d]) * (query[d] - entity[d])
                total = np.sqrt(total)
            result[i, k] = total


@njit(inline="always")
def _add_slope(gradient: Array, own: Array, other: Array, weight: np.float32, p: int) -> None:
    if p == 1:
        for d in range(len(gradient)):
            gradient[d] += weight if own[d] > other[d] else -weight if own[d] < other[d] else np.float32(0)
    else:
        for d in range(len(gradient)):
            gradient[d] += weight * (own[d] - other[d])


@kernel("void(f4[:, ::1], f4[:, ::1], i8[:, ::1], i8, f4[:, ::1], f4[:, ::1], f4[:, ::1])")
def backward(
    queries: Array, table: Array, candidates: Array, p: int, weights: Array, for_queries: Array, for_table: Array
) -> None:
    """`weights` is the upstream gradient, for L2 divided by the distance."""
    batch, width = candidates.shape
    for i in prange(batch):
        gradient = for_queries[i]
        for d in range(len(gradient)):
            gradient[d] = 0
        for k in range(width):
            if weights[i, k] != 0:
                _add_slope(gradient, queries[i], table[candidates[i, k]], weights[i, k], p)

    # A counting sort groups the pairs by entity, so that threads never add to the same row.
    starts = np.zeros(len(table) + 2, np.int64)
    for i in range(batch):
        for k in range(width):
            starts[candidates[i, k] + 2] += weights[i, k] != 0
    for e in range(len(table)):
        starts[e + 2] += starts[e + 1]
    askers, pair_weights = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for i in range(batch):
        for k in range(width):
            if weights[i, k] != 0:
                place = starts[candidates[i, k] + 1]
                askers[place], pair_weights[place] = i, weights[i, k]
                starts[candidates[i, k] + 1] = place + 1

    for e in prange(len(table)):
        gradient = for_table[e]
        for d in range(len(gradient)):
            gradient[d] = 0
        for pair in range(starts[e], starts[e + 1]):
            _add_slope(gradient, table[e], queries[askers[pair]], pair_weights[pair], p)
