"""`Contrast.of_scores` and its gradient: scores, loss and slopes while a question's rows are in the cache."""

import numpy as np
from numba import prange

from lehr.core.kernels import kernel
from lehr.tasks.graph.kernels import losses
from lehr.tasks.graph.kernels.rows import TINY, ZERO, Array, add_slope, fetch, score, vectorised
from lehr.tasks.graph.kernels.tiles import shares
from lehr.tasks.graph.measures import DOT, L2

MARGIN, SELF_ADVERSARIAL, CROSS_ENTROPY = range(3)

_AHEAD = 3  # rows


@vectorised
def _from_products(products: Array, square: np.float32, squares: Array, scores: Array) -> None:
    """−‖q − e‖, from q·e, ‖q‖² and ‖e‖²."""
    for j in range(len(scores)):
        total = square + squares[j] - np.float32(2) * products[j]
        scores[j] = -np.sqrt(ZERO if total < 0 else total)


@kernel(
    "void(f4[:, ::1], f4[:, ::1], i8[:, ::1], f4[:, ::1], f4[::1], b1[:, ::1], f4[:, ::1], i8, i8, f4, f4, i8,"
    " f4[::1], f4[:, ::1], f4[:, ::1])",
    reorder_sums=True,
)
def for_queries(
    queries: Array,
    table: Array,
    own: Array,
    shared: Array,
    squares: Array,
    usable: Array,
    offsets: Array,
    measure: int,
    loss: int,
    margin: np.float32,
    temperature: np.float32,
    threads: int,
    terms: Array,
    weights: Array,
    gradient: Array,
) -> None:
    """Each question's loss, and its gradient less the matrix product that the shared candidates add.

    Args:
        own: (batch, k) rows of the table. `weights` gets the loss's slope at each.
        shared: (batch, n) dot products with the shared candidates, which are overwritten with the slopes there.
        squares: (n,) squared lengths of the shared candidates, for L2.
        usable, offsets: for all k + n candidates, whether a score counts, and what is added to it.
            All questions may share one row of offsets.
    """
    (batch, k), n, flat = own.shape, shared.shape[1], own.reshape(-1)
    chunks = shares(batch, batch, threads)
    for chunk in prange(chunks):
        scores, logits, slopes = np.empty(k + n, np.float32), np.empty(k + n, np.float32), np.empty(k + n, np.float32)
        for i in range(chunk * batch // chunks, (chunk + 1) * batch // chunks):
            query, products, of_shared, added = queries[i], shared[i], scores[k:], offsets[i % len(offsets)]
            for j in range(k):
                fetch(table, flat[min(i * k + j + _AHEAD, len(flat) - 1)])
                scores[j] = score(measure, query, table[own[i, j]])
            if measure == L2 and n:
                _from_products(products, score(DOT, query, query), squares, of_shared)
            else:
                for j in range(n):
                    of_shared[j] = products[j]
            for j in range(k + n):
                logit = scores[j] + added[j]
                logits[j] = logit if usable[i, j] else losses.NEVER

            if loss == MARGIN:
                terms[i] = losses.margin_ranking(logits, margin, slopes)
            elif loss == SELF_ADVERSARIAL:
                terms[i] = losses.self_adversarial(logits, margin, temperature, slopes)
            else:
                terms[i] = losses.cross_entropy(logits, temperature, slopes)

            if measure == L2:
                for j in range(k + n):
                    slope = slopes[j] / -scores[j]
                    slopes[j] = slope if scores[j] < -TINY else ZERO
            total, result, of_shared = ZERO, gradient[i], slopes[k:]
            for j in range(n):
                products[j] = of_shared[j]
                total += of_shared[j]
            for d in range(len(query)):
                result[d] = -total * query[d] if measure == L2 else ZERO
            for j in range(k):
                weights[i, j] = slopes[j]
                if slopes[j] != 0:
                    add_slope(measure, result, query, table[own[i, j]], slopes[j])


@kernel("void(f4[:, ::1], f4[:, ::1], i8[:, ::1], i8, f4[:, ::1], f4[:, ::1])", reorder_sums=True)
def for_table(queries: Array, table: Array, own: Array, measure: int, weights: Array, gradient: Array) -> None:
    """A counting sort groups the pairs by entity, so the table is walked once, and no two threads add to one row."""
    starts = np.zeros(len(table) + 2, np.int64)
    for i, j in np.ndindex(own.shape):
        starts[own[i, j] + 2] += weights[i, j] != 0
    for e in range(len(table)):
        starts[e + 2] += starts[e + 1]
    askers, pair_weights = np.zeros(starts[-1] + _AHEAD, np.int32), np.empty(starts[-1], np.float32)
    for i, j in np.ndindex(own.shape):
        if weights[i, j] != 0:
            place = starts[own[i, j] + 1]
            askers[place], pair_weights[place] = i, weights[i, j]
            starts[own[i, j] + 1] = place + 1

    for e in prange(len(table)):
        result = gradient[e]
        for d in range(len(result)):
            result[d] = 0
        for pair in range(starts[e], starts[e + 1]):
            fetch(queries, askers[pair + _AHEAD])
            add_slope(measure, result, table[e], queries[askers[pair]], pair_weights[pair])
