"""L1 and L2 distances from queries to entities. Each has a plain torch form, and on the CPU a fused kernel.

On other devices the plain form is taken a piece at a time, so that its (batch, k, dim) differences stay small.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lehr.core.kernels import fused_kernels_apply

_MOST_DIFFERENCES_AT_ONCE = 2**26


def plain_distances(queries: Tensor, table: Tensor, candidates: Tensor, p: int) -> Tensor:
    """‖queries[i] − table[candidates[i, k]]‖ₚ. Its gradient at distance 0 is 0.

    Args:
        queries: (batch, dim).
        table: (entities, dim).
        candidates: (batch, k) rows of the table.
    """
    differences = queries[:, None] - torch.nn.functional.embedding(candidates, table)
    return differences.abs().sum(2) if p == 1 else _root(differences.square().sum(2))


def distances(queries: Tensor, table: Tensor, candidates: Tensor, p: int) -> Tensor:
    """The same, on the CPU without ever building the (batch, k, dim) differences."""
    if fused_kernels_apply(queries, table):
        return _FusedDistances.apply(queries.contiguous(), table.contiguous(), candidates.contiguous(), p)
    if queries.is_cpu:
        return plain_distances(queries, table, candidates, p)
    return _in_pieces(
        lambda rows, columns: plain_distances(queries[rows], table, candidates[rows, columns], p),
        len(candidates),
        candidates.shape[1],
        table.shape[1],
    )


def all_distances(queries: Tensor, table: Tensor, p: int) -> Tensor:
    """(batch, entities), for training. For L2 this is one matrix product, since ‖q − e‖² = ‖q‖² − 2 q·e + ‖e‖²."""
    if p == 1 and queries.is_cpu:
        return distances(queries, table, torch.arange(len(table)).expand(len(queries), -1), p)
    if p == 1:  # torch.cdist has no second derivative, and its first builds all the differences
        return _in_pieces(
            lambda rows, columns: (queries[rows, None] - table[columns]).abs().sum(2), len(queries), *table.shape
        )
    with torch.autocast(queries.device.type, enabled=False):  # the three terms cancel, which bfloat16 cannot bear
        left = torch.cat([-2 * queries, queries.square().sum(1, True), torch.ones_like(queries[:, :1])], dim=1)
        right = torch.cat([table, torch.ones_like(table[:, :1]), table.square().sum(1, True)], dim=1)
        return _root(left @ right.T)


def _in_pieces(piece: Callable[[slice, slice], Tensor], rows: int, columns: int, dim: int) -> Tensor:
    """(rows, columns). No piece's differences are kept: the backward pass makes them again."""
    width = max(1, min(columns, _MOST_DIFFERENCES_AT_ONCE // dim))
    height = max(1, _MOST_DIFFERENCES_AT_ONCE // (dim * width))
    if rows <= height and columns <= width:
        return piece(slice(None), slice(None))

    def at(top: int, left: int) -> Tensor:
        place = slice(top, top + height), slice(left, left + width)
        return checkpoint(piece, *place, use_reentrant=False, preserve_rng_state=False)

    strips = (torch.cat([at(top, left) for left in range(0, columns, width)], 1) for top in range(0, rows, height))
    return torch.cat(list(strips))


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-30).sqrt()


class _FusedDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, candidates: Tensor, p: int) -> Tensor:
        from lehr.tasks.graph import distance_kernels

        result = queries.new_empty(candidates.shape)
        distance_kernels.forward(queries, table, candidates, p, result)
        ctx.save_for_backward(queries, table, candidates, result)
        ctx.p = p
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        from lehr.tasks.graph import distance_kernels

        queries, table, candidates, result = ctx.saved_tensors
        weights = upstream.contiguous() if ctx.p == 1 else (upstream / result).where(result > 0, 0).contiguous()
        for_queries, for_table = torch.empty_like(queries), torch.empty_like(table)
        distance_kernels.backward(queries, table, candidates, ctx.p, weights, for_queries, for_table)
        return for_queries, for_table, None, None
