"""One query against one entity, for each of the measures: the score, and its slope."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from lehr.tasks.graph.measures import DOT, L1, L2

Array = np.ndarray

_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
vectorised, inlined = njit(**_OPTIONS), njit(**_OPTIONS, forceinline=True)
ZERO, TINY = np.float32(0), np.float32(1e-30)


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])

    return types.void(address), generate


@inlined
def fetch(table: Array, row: int) -> None:
    """Ask for a row ahead of its use. The CPU cannot foresee random rows, and would wait for each."""
    start = np.int64(table.ctypes.data) + row * table.strides[0]
    for offset in range(0, min(table.strides[0], 1024), 64):
        _prefetch(start + offset)


@inlined
def score(measure: int, query: Array, entity: Array) -> np.float32:
    total = ZERO
    if measure == DOT:
        for d in range(len(query)):
            total += query[d] * entity[d]
        return total
    if measure == L1:
        for d in range(len(query)):
            total += abs(query[d] - entity[d])
    elif measure == L2:
        for d in range(len(query)):
            total += (query[d] - entity[d]) * (query[d] - entity[d])
        total = np.sqrt(total)
    else:
        for d in range(len(query) // 2):
            real, imaginary = query[2 * d] - entity[2 * d], query[2 * d + 1] - entity[2 * d + 1]
            total += np.sqrt(real * real + imaginary * imaginary)
    return -total


@inlined
def add_slope(measure: int, gradient: Array, own: Array, other: Array, weight: np.float32) -> None:
    """gradient += weight · ∂score / ∂own. For L2, the weight comes divided by the distance."""
    if measure == DOT:
        for d in range(len(gradient)):
            gradient[d] += weight * other[d]
    elif measure == L1:
        for d in range(len(gradient)):
            gradient[d] += weight if other[d] > own[d] else -weight if other[d] < own[d] else ZERO
    elif measure == L2:
        for d in range(len(gradient)):
            gradient[d] += weight * (other[d] - own[d])
    else:
        for d in range(len(gradient) // 2):
            real, imaginary = other[2 * d] - own[2 * d], other[2 * d + 1] - own[2 * d + 1]
            factor = weight / np.sqrt(real * real + imaginary * imaginary + TINY)
            gradient[2 * d] += factor * real
            gradient[2 * d + 1] += factor * imaginary
