"""A block of queries against a block of entities, one entity to a vector lane.

It is written as LLVM vectors since numba's own loops keep the sums in memory, which takes several times as long. Each
sum runs over its dimensions in plain order, so equal vectors tie exactly, wherever they lie in a block.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from lehr.tasks.graph.measures import Measure

Array = np.ndarray

_IS_WIDE = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
ROWS, LANES = 12, 32 if _IS_WIDE else 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)


def _with_term(builder: Any, measure: Measure, total: Any, queries: list[Any], entities: list[Any]) -> Any:
    """`total` and one more coordinate, which is two numbers if it is complex."""

    def call(name: str, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), vectors)

    if measure == Measure.DOT:
        return call("fmuladd", queries[0], entities[0], total)
    first, *second = map(builder.fsub, queries, entities)
    if measure == Measure.L2:
        return call("fmuladd", first, first, total)
    size = call("sqrt", call("fmuladd", first, first, builder.fmul(*second * 2))) if second else call("fabs", first)
    return builder.fadd(total, size)


def _tile(measure: Measure) -> Any:
    """out[i, j] = Σ_d term(queries[d, i], entities[d, j]), for panels that `pack` has filled."""
    at_once = ROWS if _IS_WIDE and measure == Measure.DOT else 6 if measure == Measure.DOT else 4  # fills the registers
    numbers = 2 if measure == Measure.MODULI else 1

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, entities, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        depth = builder.extract_value(entities.shape, 0)
        index, first_lane = depth.type, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def vector_at(array: Any, row: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [row])

        def spread(d: Any, row: int) -> Any:
            number = builder.load(builder.gep(queries.data, [builder.add(builder.mul(d, index(ROWS)), index(row))]))
            return builder.shuffle_vector(builder.insert_element(_ZEROS, number, index(0)), _ZEROS, first_lane)

        for top in range(0, ROWS, at_once):
            sums = {row: cgutils.alloca_once_value(builder, _ZEROS) for row in range(top, top + at_once)}
            with cgutils.for_range_slice(builder, index(0), depth, index(numbers)) as (start, _):
                ds = [builder.add(start, index(offset)) for offset in range(numbers)]
                theirs = [builder.load(vector_at(entities, d), align=4) for d in ds]
                for row, total in sums.items():
                    ours = [spread(d, row) for d in ds]
                    builder.store(_with_term(builder, measure, builder.load(total), ours, theirs), total)
            for row, total in sums.items():
                builder.store(builder.load(total), vector_at(out, index(row)), align=4)

    return intrinsic(lambda typing, queries, entities, out: (types.void(queries, entities, out), generate))


products, l1, squares, moduli = map(_tile, Measure)


@njit
def pack(vectors: Array, panel: Array) -> None:
    """panel[d, i] = vectors[i, d], and 0 where the panel is wider."""
    for i in range(panel.shape[1]):
        for d in range(len(panel)):
            panel[d, i] = vectors[i, d] if i < len(vectors) else 0


@njit
def aligned(count: int, depth: int, width: int) -> Array:
    """Empty panels that begin at a cache line, so that no vector lies across two."""
    memory = np.empty(count * depth * width + 16, np.float32)
    start = np.int64(-memory.ctypes.data % 64) // 4
    return memory[start : start + count * depth * width].reshape(count, depth, width)


@njit
def shares(count: int, most: int, threads: int) -> int:
    """Into how many parts of at most `most` to cut `count`, so that every thread gets as many."""
    return min(count, -(-count // (most * threads)) * threads)
