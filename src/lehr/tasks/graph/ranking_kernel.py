"""The fused CPU form of `ranking.filtered_ranks` over L1 or L2 distances. No score matrix is ever stored.

Entities are taken in tiles that fit the first-level cache, one entity to a vector lane. Every distance is thus summed
over its dimensions in plain order, so equal vectors tie exactly, on any CPU and in any batch.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from lehr.core.kernels import kernel

Array = np.ndarray

_TILE = 32  # entities
_BLOCK = 4  # queries that share each load of a tile's row
_CHUNK = 256  # the most queries that share one transposition of a tile


def _block_distances(p: int) -> Any:
    """out[j, lane] = Σ_d |queries[j, d] − tile[d, lane]|ᵖ, for a block of queries.

    It is written as LLVM vectors since numba's own loops keep these sums in memory, which takes twice as long.
    """

    @intrinsic
    def block(typing_context: Any, queries: Any, tile: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            queries, tile, out = (
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(signature.args, arguments, strict=True)
            )
            vector = ir.VectorType(ir.FloatType(), _TILE)
            lanes = ir.Constant(ir.VectorType(ir.IntType(32), _TILE), None)
            zero = ir.Constant(vector, None)
            absolute = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector]), f"llvm.fabs.v{_TILE}f32"
            )

            def row(array: Any, index: Any) -> Any:
                return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index])

            dim = builder.extract_value(tile.shape, 0)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in range(_BLOCK)]
            with cgutils.for_range(builder, dim) as loop:
                entities = builder.load(row(tile, loop.index), align=4)
                for j, total in enumerate(sums):
                    place = builder.add(builder.mul(dim, dim.type(j)), loop.index)
                    first = builder.insert_element(zero, builder.load(builder.gep(queries.data, [place])), dim.type(0))
                    difference = builder.fsub(builder.shuffle_vector(first, zero, lanes), entities)
                    term = builder.call(absolute, [difference]) if p == 1 else builder.fmul(difference, difference)
                    builder.store(builder.fadd(builder.load(total), term), total)
            for j, total in enumerate(sums):
                builder.store(builder.load(total), row(out, dim.type(j)), align=4)

        return types.void(queries, tile, out), generate

    return block


_l1_block, _l2_block = _block_distances(1), _block_distances(2)


@kernel("void(f4[:, ::1], f4[:, ::1], i8, i8[::1], i8[::1], i8[::1], i8[::1], i8, f8[::1])")
def rank(
    queries: Array,
    table: Array,
    p: int,
    answers: Array,
    starts: Array,
    ends: Array,
    known: Array,
    threads: int,
    ranks: Array,
) -> None:
    count, dim = queries.shape
    chunks = min(count, -(-count // (_CHUNK * threads)) * threads)
    for chunk in prange(chunks):
        first, last = chunk * count // chunks, (chunk + 1) * count // chunks
        size = last - first
        padded = np.zeros((size + _BLOCK, dim), np.float32)
        own, cursors = np.zeros(size, np.float32), starts[first:last].copy()
        for i in range(size):
            ranks[first + i] = 1
            for d in range(dim):
                padded[i, d] = queries[first + i, d]
                difference = padded[i, d] - table[answers[first + i], d]
                own[i] += abs(difference) if p == 1 else difference * difference
        tile, block = np.zeros((dim, _TILE), np.float32), np.empty((_BLOCK, _TILE), np.float32)
        for base in range(0, len(table), _TILE):
            width = min(_TILE, len(table) - base)
            for lane in range(width):
                for d in range(dim):
                    tile[d, lane] = table[base + lane, d]
            for start in range(0, size, _BLOCK):
                if p == 1:
                    _l1_block(padded[start:], tile, block)
                else:
                    _l2_block(padded[start:], tile, block)
                for i in range(start, min(size, start + _BLOCK)):
                    # In half ranks: a rival that is not farther counts one, and one more unless it ties.
                    j, mine, halves = i - start, own[i], 0
                    for lane in range(width):
                        halves += (not block[j, lane] > mine) + (not block[j, lane] >= mine)
                    answer = answers[first + i] - base
                    if 0 <= answer < width:
                        halves -= (not block[j, answer] > mine) + (not block[j, answer] >= mine)
                    while cursors[i] < ends[first + i] and known[cursors[i]] < base + width:
                        lane = known[cursors[i]] - base
                        if lane != answer:
                            halves -= (not block[j, lane] > mine) + (not block[j, lane] >= mine)
                        cursors[i] += 1
                    ranks[first + i] += halves / 2
