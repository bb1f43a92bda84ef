"""L1 and L2 distances from queries to entities. Each has a plain torch form, and on the CPU a fused kernel."""

from typing import Any

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply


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
    return plain_distances(queries, table, candidates, p)


def all_distances(queries: Tensor, table: Tensor, p: int) -> Tensor:
    """(batch, entities), for training. For L2 this is one matrix product, since ‖q − e‖² = ‖q‖² − 2 q·e + ‖e‖²."""
    if p == 1:
        everyone = torch.arange(len(table), device=table.device).expand(len(queries), -1)
        return distances(queries, table, everyone, p) if queries.is_cpu else torch.cdist(queries, table, p=1)
    with torch.autocast(queries.device.type, enabled=False):  # the three terms cancel, which bfloat16 cannot bear
        left = torch.cat([-2 * queries, queries.square().sum(1, True), torch.ones_like(queries[:, :1])], dim=1)
        right = torch.cat([table, torch.ones_like(table[:, :1]), table.square().sum(1, True)], dim=1)
        return _root(left @ right.T)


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
