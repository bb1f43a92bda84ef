"""Distances from queries to entities, a piece at a time, so that the (batch, k, dim) differences stay small.

`p` is 1, 2 or `MODULI`. The gradient at distance 0 is 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

MODULI = 3

_MOST_DIFFERENCES_AT_ONCE = 2**26


def plain_distances(queries: Tensor, table: Tensor, candidates: Tensor, p: int) -> Tensor:
    """‖queries[i] − table[candidates[i, k]]‖ₚ.

    Args:
        queries: (batch, dim).
        table: (entities, dim).
        candidates: (batch, k) rows of the table.
    """
    return norms(queries[:, None] - torch.nn.functional.embedding(candidates, table), p)


def distances(queries: Tensor, table: Tensor, candidates: Tensor, p: int) -> Tensor:
    return _in_pieces(
        lambda rows, columns: plain_distances(queries[rows], table, candidates[rows, columns], p),
        len(candidates),
        candidates.shape[1],
        table.shape[1],
    )


def all_distances(queries: Tensor, table: Tensor, p: int) -> Tensor:
    """(batch, entities), for training. For L2 this is one matrix product, since ‖q − e‖² = ‖q‖² − 2 q·e + ‖e‖²."""
    if p != 2:  # torch.cdist has no second derivative, and its first builds all the differences
        return _in_pieces(
            lambda rows, columns: norms(queries[rows, None] - table[columns], p), len(queries), *table.shape
        )
    with torch.autocast(queries.device.type, enabled=False):  # the three terms cancel, which bfloat16 cannot bear
        left = torch.cat([-2 * queries, queries.square().sum(1, True), torch.ones_like(queries[:, :1])], dim=1)
        right = torch.cat([table, torch.ones_like(table[:, :1]), table.square().sum(1, True)], dim=1)
        return root(left @ right.T)


def root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-30).sqrt()


def norms(differences: Tensor, p: int) -> Tensor:
    if p == MODULI:
        return root(differences[..., ::2].square() + differences[..., 1::2].square()).sum(-1)
    return differences.abs().sum(-1) if p == 1 else root(differences.square().sum(-1))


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
