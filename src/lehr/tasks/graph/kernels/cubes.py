"""`losses.plain_n3` and its gradient."""

import numpy as np
from numba import prange

from lehr.core.kernels import kernel

Array = np.ndarray


@kernel("void(f4[:, ::1], b1, f4[::1], f4[:, ::1])", reorder_sums=True)
def cubes(vectors: Array, is_complex: bool, sums: Array, thirds: Array) -> None:
    """Each row's Σ |z|³, and a third of its gradient: |z| z."""
    for i in prange(len(vectors)):
        row, third, total = vectors[i], thirds[i], np.float32(0)
        if is_complex:
            for d in range(len(row) // 2):
                real, imaginary = row[2 * d], row[2 * d + 1]
                size = np.sqrt(real * real + imaginary * imaginary)
                third[2 * d], third[2 * d + 1] = size * real, size * imaginary
                total += size * size * size
        else:
            for d in range(len(row)):
                third[d] = abs(row[d]) * row[d]
                total += third[d] * row[d]
        sums[i] = total
