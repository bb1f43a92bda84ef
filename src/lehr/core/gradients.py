"""The gradient's norm and its clipping, for sparse gradients too."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None]
    for weight in weights:
        if weight.grad.is_sparse:
            weight.grad = coalesced(weight.grad)  # once, for the norm and for the optimizer
    return [weight.grad for weight in weights]


def coalesced(gradient: Tensor) -> Tensor:
    """Autograd forgets that a gradient's rows are distinct and in order, and `coalesce` would copy them all."""
    if gradient.is_cpu and not gradient.is_coalesced() and gradient.sparse_dim() == 1:
        ids, rows = gradient._indices(), gradient._values()
        if (ids.diff() > 0).all():
            return torch.sparse_coo_tensor(ids, rows, gradient.shape, check_invariants=False, is_coalesced=True)
    return gradient.coalesce()


def loss_scale(trainer: Any, optimizer: torch.optim.Optimizer) -> Tensor | float:
    """What the gradients are still multiplied by before a step: in float16, a fused optimizer divides it out itself."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    if scaler is None or not optimizer.defaults.get("fused"):
        return 1.0
    return scaler.scale(torch.ones((), device=trainer.strategy.root_device))


def clip(gradients: Iterable[Tensor], norm: Tensor | float, max_norm: float | None) -> None:
    if max_norm and (isinstance(norm, Tensor) or norm > max_norm):
        factor = (max_norm / norm).clamp(max=1) if isinstance(norm, Tensor) else max_norm / norm
        for gradient in gradients:
            gradient.mul_(factor)


def total_norm(gradients: Iterable[Tensor]) -> Tensor | float:
    """The L2 norm of all gradients together. On a GPU it stays there, so that the host need not wait for it."""
    values = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
    if all(value.is_cpu and value.dtype == torch.float32 for value in values):
        # A dot product uses every thread, and torch's norm only one.
        return math.sqrt(sum(float(torch.dot(flat, flat)) for flat in (value.reshape(-1) for value in values)))
    norm = torch.nn.utils.get_total_norm([value.float() if value.itemsize < 4 else value for value in values])
    return float(norm) if norm.is_cpu else norm
