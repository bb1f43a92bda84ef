"""Losses that set a true triple's score against its negatives' scores. Higher scores mean more plausible.

Shapes: `positive` is (batch,); `negative` is (batch, k); `usable` is (batch, k), false for a candidate that turned
out to be true.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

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
