"""Losses that set a true triple's score against its negatives' scores. Higher scores mean more plausible.

Shapes: `positive` is (batch,); `negative` is (batch, k); `usable` is (batch, k), false for a candidate that turned
out to be true.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lehr.core.kernels import fused_kernels_apply
from lehr.tasks.graph.distances import root

_NEVER = -1e30  # finite, so that a row with no usable negative gives no NaN


def margin_ranking(positive: Tensor, negative: Tensor, usable: Tensor, margin: float) -> Tensor:
    """The mean of max(0, margin − positive + negative) (Bordes et al. 2013)."""
    violations = (margin - positive[:, None] + negative).relu()
    return (violations * usable).sum() / usable.sum().clamp(min=1)


def self_adversarial(positive: Tensor, negative: Tensor, usable: Tensor, margin: float, temperature: float) -> Tensor:
    """−½ [log σ(margin + positive) + Σᵢ wᵢ log σ(−margin − negativeᵢ)] (Sun et al. 2019).

    The weights w = softmax(negative / temperature) pass no gradient.
    """
    weights = (negative.detach() / temperature).where(usable, _NEVER).softmax(1) * usable
    return -(logsigmoid(margin + positive) + (weights * logsigmoid(-margin - negative)).sum(1)).mean() / 2


def cross_entropy(positive: Tensor, negative: Tensor, usable: Tensor, temperature: float) -> Tensor:
    """−log softmax(scores / temperature) of the true triple, among itself and its negatives."""
    logits = torch.cat([positive[:, None], negative.where(usable, _NEVER)], dim=1)
    return -(logits if temperature == 1 else logits / temperature).log_softmax(1)[:, 0].mean()


def plain_n3(vectors: Tensor, is_complex: bool) -> Tensor:
    """The mean over (batch, dim) vectors of Σᵢ |zᵢ|³ (Lacroix et al. 2018)."""
    sizes = root(vectors[:, ::2].square() + vectors[:, 1::2].square()) if is_complex else vectors.abs()
    return sizes.pow(3).sum() / len(vectors)


def n3(vectors: Tensor, is_complex: bool) -> Tensor:
    return _FusedN3.apply(vectors, is_complex) if fused_kernels_apply(vectors) else plain_n3(vectors, is_complex)


class _FusedN3(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, is_complex: bool) -> Tensor:
        from lehr.tasks.graph.kernels.cubes import cubes

        sums, thirds = vectors.new_empty(len(vectors)), vectors.new_empty(vectors.shape)
        cubes(vectors.contiguous(), is_complex, sums, thirds)
        ctx.save_for_backward(thirds)
        return sums.mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (thirds,) = ctx.saved_tensors
        return thirds * (3 * upstream / len(thirds)), None
