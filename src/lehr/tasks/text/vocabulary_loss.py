"""Cross-entropy over a large vocabulary, where the logits are most of a small model's time and memory."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from lehr.core.kernels import fused_kernels_apply

_LOGITS_AT_ONCE = 2**23


def plain_summed_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(linear(features, weight, bias).float(), targets, reduction="sum")


def summed_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`plain_summed_loss`, on the CPU a few rows at a time in one buffer, where logits turn into their gradient."""
    if fused_kernels_apply(features, weight) and not torch.is_autocast_enabled("cpu"):
        return _InPlaceLoss.apply(features, weight, bias, targets)
    return plain_summed_loss(features, weight, bias, targets)


def rows_at_once(rows: int, vocab_size: int) -> int:
    """The size of a chunk of logits. Chunks are even, since a short one costs a whole pass over the weights."""
    chunks = max(1, -(-rows * vocab_size // _LOGITS_AT_ONCE))
    return max(1, -(-rows // chunks))


class _InPlaceLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        size, total = rows_at_once(len(features), len(weight)), features.new_zeros(())
        buffer, for_features = features.new_empty(size, len(weight)), torch.empty_like(features)
        for_weight, for_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        for start in range(0, len(features), size):
            rows, wanted = features[start : start + size], targets[start : start + size, None]
            scores = torch.addmm(bias, rows, weight.T, out=buffer[: len(rows)])
            total -= torch.log_softmax(scores, 1, out=scores).gather(1, wanted).sum()
            # Probabilities below e^-60 would be subnormal in the products, which slows them many times over.
            scores.clamp_(min=-60).exp_().scatter_add_(1, wanted, scores.new_full(wanted.shape, -1))
            torch.mm(scores, weight, out=for_features[start : start + size])
            for_weight.addmm_(scores.T, rows)
            for_bias += scores.sum(0)
        ctx.gradients = [for_features, for_weight, for_bias]
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # they are handed on, not copied
        return *(gradient.mul_(upstream) for gradient in gradients), None
