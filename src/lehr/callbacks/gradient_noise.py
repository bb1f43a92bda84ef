"""Gaussian noise on the gradient (Neelakantan et al. 2015): g ← g · min(1, max_norm / ‖g‖) + N(0, std²)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback
from lehr.core import streams
from lehr.core.gradients import clip, gradients_of, loss_scale, total_norm


class GradientNoise(Callback):
    """Clips the gradient and adds Gaussian noise to it, before each optimizer step.

    The whole batch's gradient is clipped, not each example's, so this gives no guarantee of privacy.

    Args:
        std: the noise's deviation, for each element. It may follow a schedule.
        max_norm: the L2 norm to which the whole gradient is clipped; None does not clip.
    """

    schedulable = ("std",)
    needs_dense_gradients = True

    def __init__(self, std: NonNegativeFloat = 1e-4, max_norm: PositiveFloat | None = 1.0) -> None:
        self.std, self.max_norm = std, max_norm

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        gradients, scale = gradients_of(optimizer), loss_scale(trainer, optimizer)
        clip(gradients, total_norm(gradients) / scale, self.max_norm)
        # Every rank draws the same noise.
        generator = streams.generator(self.run.seed, "gradient noise", trainer.global_step, device=pl_module.device)
        for gradient in gradients:
            noise = torch.randn(gradient.shape, device=gradient.device, generator=generator)
            gradient.add_(noise.mul_(scale), alpha=self.std)
