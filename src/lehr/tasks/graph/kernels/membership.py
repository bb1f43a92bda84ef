"""`Facts.search`."""

import numpy as np
from numba import prange

from lehr.core.kernels import kernel
from lehr.tasks.graph.kernels.tiles import Array, shares


@kernel("void(i8[::1], i8[::1], i8[::1], i8[:, ::1], i8, i8, b1[:, ::1])")
def contains(
    starts: Array, ends: Array, known: Array, candidates: Array, entity_count: int, threads: int, found: Array
) -> None:
    """`candidates` has a row for each question, or one for all."""
    batch, width = found.shape
    chunks = shares(batch, batch, threads)
    for chunk in prange(chunks):
        marks = np.zeros(entity_count, np.bool_)
        for i in range(chunk * batch // chunks, (chunk + 1) * batch // chunks):
            answers, asked = known[starts[i] : ends[i]], candidates[i % len(candidates)]
            if len(answers) > 16 * width:  # a hub's answers are too many to mark
                for j in range(width):
                    found[i, j] = answers[min(np.searchsorted(answers, asked[j]), len(answers) - 1)] == asked[j]
                continue
            for answer in answers:
                marks[answer] = True
            for j in range(width):
                found[i, j] = marks[np.uint64(asked[j])]
            for answer in answers:
                marks[answer] = False
