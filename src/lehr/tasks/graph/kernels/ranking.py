"""`ranking.filtered_ranks` of a measure's scores. No matrix of scores is ever stored."""

import numpy as np
from numba import njit, prange

from lehr.core.kernels import kernel
from lehr.tasks.graph.kernels import tiles
from lehr.tasks.graph.kernels.tiles import LANES, ROWS, Array, aligned, pack, shares
from lehr.tasks.graph.measures import DOT, L1, L2

_CHUNK = 384  # the most queries that share one packing of the entities


@njit
def _costs(measure: int, queries: Array, entities: Array, costs: Array) -> None:
    """Lower is better, so the queries of a dot product come negated."""
    if measure == DOT:
        tiles.products(queries, entities, costs)
    elif measure == L1:
        tiles.l1(queries, entities, costs)
    elif measure == L2:
        tiles.squares(queries, entities, costs)
    else:
        tiles.moduli(queries, entities, costs)


@njit
def _halves(rival: float, own: float) -> int:
    """In half ranks: a rival that costs no more counts one, and one more unless it ties."""
    return (not rival > own) + (not rival >= own)


@kernel("void(f4[:, ::1], f4[:, ::1], i8, i8[::1], i8[::1], i8[::1], i8[::1], i8, f8[::1])")
def rank(
    queries: Array,
    table: Array,
    measure: int,
    answers: Array,
    starts: Array,
    ends: Array,
    known: Array,
    threads: int,
    ranks: Array,
) -> None:
    count, dim = queries.shape
    chunks = shares(count, _CHUNK, threads)
    for chunk in prange(chunks):
        first, last = chunk * count // chunks, (chunk + 1) * count // chunks
        panels, entities = aligned(-(-(last - first) // ROWS), dim, ROWS), aligned(1, dim, LANES)[0]
        costs, own = np.empty((ROWS, LANES), np.float32), np.empty((len(panels), ROWS), np.float32)
        cursors = starts[first:last].copy()
        for block in range(len(panels)):
            top = first + block * ROWS
            pack(queries[top : min(top + ROWS, last)], panels[block])
            pack(table[:0], entities)
            for i in range(top, min(top + ROWS, last)):
                ranks[i] = 1
                for d in range(dim):
                    entities[d, i - top] = table[answers[i], d]
            _costs(measure, panels[block], entities, costs)
            for row in range(ROWS):
                own[block, row] = costs[row, row]
        for base in range(0, len(table), LANES):
            width = min(LANES, len(table) - base)
            pack(table[base : base + width], entities)
            for block in range(len(panels)):
                top = first + block * ROWS
                _costs(measure, panels[block], entities, costs)
                for i in range(top, min(top + ROWS, last)):
                    row, mine, halves, answer = i - top, own[block, i - top], 0, answers[i] - base
                    for lane in range(width):
                        halves += _halves(costs[row, lane], mine)
                    if 0 <= answer < width:
                        halves -= _halves(costs[row, answer], mine)
                    while cursors[i - first] < ends[i] and known[cursors[i - first]] < base + width:
                        lane = known[cursors[i - first]] - base
                        halves -= _halves(costs[row, lane], mine) * (lane != answer)
                        cursors[i - first] += 1
                    ranks[i] += halves / 2
