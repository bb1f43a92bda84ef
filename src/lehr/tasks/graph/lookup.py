"""Looking rows up in a table of vectors, with a gradient that costs no more than it must."""

from typing import Any

import torch
from torch import Tensor, nn

from lehr.core.kernels import fused_kernels_apply


def new_table(count: int, dim: int, bound: float, sparse: bool) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(count, dim).uniform_(-bound, bound), freeze=False, sparse=sparse)


def whole(embedding: nn.Embedding) -> Tensor:
    """All rows, with a sparse gradient if the embedding's other uses give one."""
    weight = embedding.weight
    return embedding(torch.arange(len(weight), device=weight.device)) if embedding.sparse else weight


def for_step(embedding: nn.Embedding, candidates: Tensor, *ids: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Look up what a step needs: a table, the candidates as rows of it, and the vectors of each of `ids`.

    For a sparse gradient, the table holds only the rows that are used. Otherwise it is the whole one, and the vectors'
    gradient is added into its own, so that no second one of that size is made.
    """
    table, wanted = embedding.weight, torch.cat(ids)
    if embedding.sparse:
        used, rows = torch.cat([candidates.flatten(), wanted]).unique(return_inverse=True)
        table, wanted = embedding(used), rows[candidates.numel() :]
        candidates = rows[: candidates.numel()].view_as(candidates)
    if fused_kernels_apply(table):
        table, *vectors = _TableAndRows.apply(table, *wanted.split(list(map(len, ids))))
        return table, candidates, vectors
    return table, candidates, list(nn.functional.embedding(wanted, table).split(list(map(len, ids))))


class _TableAndRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, *ids: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*ids)
        return table.view_as(table), *(table.index_select(0, each) for each in ids)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, for_table: Tensor, *for_rows: Tensor) -> tuple[Tensor | None, ...]:
        from lehr.tasks.graph.kernels.scatter import add_rows

        for_table = for_table.contiguous()
        for ids, rows in zip(ctx.saved_tensors, for_rows, strict=True):
            add_rows(ids, rows.contiguous(), torch.get_num_threads(), for_table)
        return for_table, *[None] * len(for_rows)
