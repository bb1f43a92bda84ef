"""Sparse optimizer steps for tables of vectors, fused: each row that has a gradient is read and written once."""

import numpy as np
from numba import prange

from lehr.core.kernels import kernel

Array = np.ndarray


@kernel("void(i8[::1], f4[:, ::1], f4, f4, f4[:, ::1], f4[:, ::1])")
def adagrad(ids: Array, gradients: Array, lr: float, eps: float, sums: Array, weights: Array) -> None:
    for i in prange(len(ids)):
        gradient, total, weight = gradients[i], sums[ids[i]], weights[ids[i]]
        for d in range(len(gradient)):
            total[d] += gradient[d] * gradient[d]
            weight[d] -= lr * gradient[d] / (np.sqrt(total[d]) + eps)


@kernel("void(i8[::1], f4[:, ::1], f4, f4, f4, f4, f4[:, ::1], f4[:, ::1], f4[:, ::1])")
def adam(
    ids: Array,
    gradients: Array,
    step_size: float,
    eps: float,
    mean_rate: float,
    square_rate: float,
    means: Array,
    squares: Array,
    weights: Array,
) -> None:
    for i in prange(len(ids)):
        gradient, mean, square, weight = gradients[i], means[ids[i]], squares[ids[i]], weights[ids[i]]
        for d in range(len(gradient)):
            mean[d] += mean_rate * (gradient[d] - mean[d])
            square[d] += square_rate * (gradient[d] * gradient[d] - square[d])
            weight[d] -= step_size * mean[d] / (np.sqrt(square[d]) + eps)
