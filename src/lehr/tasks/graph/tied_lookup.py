"""Looking rows up in a table that is also used whole, without a second gradient as large as the table."""

from typing import Any

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply


def table_and_rows(table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """`table` and `table[ids]`. Use this table from here on: the rows' gradient is added into its own, in place."""
    if fused_kernels_apply(table):
        return _TableAndRows.apply(table, ids)
    return table, torch.nn.functional.embedding(ids, table)


class _TableAndRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(ids)
        return table.view_as(table), torch.nn.functional.embedding(ids, table)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, for_table: Tensor, for_rows: Tensor) -> tuple[Tensor, None]:
        return for_table.contiguous().index_add_(0, ctx.saved_tensors[0].flatten(), for_rows.flatten(0, -2)), None
