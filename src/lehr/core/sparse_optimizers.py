"""torch's optimizers for sparse gradients, with their state, and on the CPU a fused step."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lehr.core.gradients import coalesced
from lehr.core.kernels import fused_kernels_apply


class _FusedRows(torch.optim.Optimizer):
    def update_rows(self, ids: Tensor, gradients: Tensor, weight: Tensor, group: dict[str, Any]) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        trained = [(w, group) for group in self.param_groups for w in group["params"] if w.grad is not None]
        if all(_is_plain_table(weight, group) for weight, group in trained):
            for weight, group in trained:
                gradient = coalesced(weight.grad)
                self.update_rows(gradient.indices()[0].contiguous(), gradient.values().contiguous(), weight, group)
        else:
            super().step()
        return loss


def _is_plain_table(weight: Any, group: dict[str, Any]) -> bool:
    is_table = weight.grad.is_sparse and weight.grad.sparse_dim() == weight.grad.dense_dim() == 1
    has_options = any(group.get(key) for key in ("weight_decay", "lr_decay", "maximize"))
    return is_table and weight.is_contiguous() and not has_options and fused_kernels_apply(weight)


class RowAdagrad(_FusedRows, torch.optim.Adagrad):
    def update_rows(self, ids: Tensor, gradients: Tensor, weight: Tensor, group: dict[str, Any]) -> None:
        from lehr.core.row_updates import adagrad

        self.state[weight]["step"] += 1
        adagrad(ids, gradients, float(group["lr"]), group["eps"], self.state[weight]["sum"], weight)


class RowAdam(_FusedRows, torch.optim.SparseAdam):
    def update_rows(self, ids: Tensor, gradients: Tensor, weight: Tensor, group: dict[str, Any]) -> None:
        from lehr.core.row_updates import adam

        if not (state := self.state[weight]):
            state |= {"step": 0, "exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
        state["step"] += 1
        (first, second), step = group["betas"], state["step"]
        size = float(group["lr"]) * math.sqrt(1 - second**step) / (1 - first**step)
        adam(ids, gradients, size, group["eps"], 1 - first, 1 - second, state["exp_avg"], state["exp_avg_sq"], weight)
