"""The gradient's norm: checked and clipped before every step, and logged."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.base import Callback
from lehr.callbacks.losses import diverged


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None]
    for weight in weights:
        if weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()  # once, for the norm and for the optimizer
    return [weight.grad for weight in weights]


def clip(gradients: Iterable[Tensor], norm: float, max_norm: float | None) -> None:
    if max_norm is not None and norm > max_norm:
        for gradient in gradients:
            gradient.mul_(max_norm / norm)


def total_norm(gradients: Iterable[Tensor]) -> float:
    """The L2 norm of all gradients together, sparse ones too."""
    values = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
    if values and values[0].is_cpu:  # a dot product uses every thread, and torch's norm only one
        return math.sqrt(sum(float(torch.dot(flat, flat)) for flat in (value.reshape(-1) for value in values)))
    return float(torch.nn.utils.get_total_norm(values))


class GradientGuard(Callback):
    """Stops the run before a non-finite gradient reaches the weights, and scales one down to `max_norm`."""

    def __init__(self, max_norm: float | None) -> None:
        self.max_norm = max_norm

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        gradients = gradients_of(optimizer)
        norm = self.run.gradient_norm = total_norm(gradients)
        if not math.isfinite(norm):
            raise diverged(f"the gradient's norm is {norm}", self.run.step + 1)
        clip(gradients, norm, self.max_norm)


class GradientNorm(Callback):
    """Logs `train/gradient_norm`, before clipping."""

    def measure(self) -> dict[str, float]:
        return {"train/gradient_norm": self.run.gradient_norm}
