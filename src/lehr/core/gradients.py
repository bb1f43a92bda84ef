"""The gradient's norm and its clipping, for sparse gradients too."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None]
    for weight in weights:
        if weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()  # once, for the norm and for the optimizer
    return [weight.grad for weight in weights]


def clip(gradients: Iterable[Tensor], norm: float, max_norm: float | None) -> None:
    if max_norm and norm > max_norm:
        for gradient in gradients:
            gradient.mul_(max_norm / norm)


def total_norm(gradients: Iterable[Tensor]) -> float:
    """The L2 norm of all gradients together."""
    values = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
    if all(value.is_cpu and value.dtype == torch.float32 for value in values):
        # A dot product uses every thread, and torch's norm only one.
        return math.sqrt(sum(float(torch.dot(flat, flat)) for flat in (value.reshape(-1) for value in values)))
    return float(torch.nn.utils.get_total_norm([value.float() if value.itemsize < 4 else value for value in values]))
