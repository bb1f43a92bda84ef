"""The loss and the gradient's norm: checked before every step, and logged."""

import math
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.base import Callback
from lehr.core.gradients import clip, gradients_of, loss_scale
from lehr.core.gradients import total_norm as total_norm  # programs import it from here
from lehr.core.host import read_together
from lehr.core.internals import has_optimizer
from lehr.core.sharding import gradient_norm
from lehr.errors import RunError


def diverged(what: str, step: int) -> RunError:
    return RunError(
        f"training diverged at step {step}: {what}, a non-finite value.\n"
        "Try a lower learning rate, or set trainer.gradient_clip_val."
    )


def require_finite_weights(module: LightningModule) -> None:
    for name, weight in module.named_parameters():
        if weight.requires_grad and not torch.nn.parameter.is_lazy(weight) and not weight.isfinite().all():
            raise diverged(f"the weight {name} holds NaN or infinity", module.global_step)


class NaNGuard(Callback):
    """Raises `RunError` before a non-finite loss or gradient reaches the weights.

    On a GPU, this is the one place where a step makes the host wait.

    Args:
        max_norm: the L2 norm to which a finite gradient is clipped; None does not clip.
    """

    def __init__(self, max_norm: float | None = None) -> None:
        self.max_norm = max_norm
        self.loss: Tensor | float = 0.0

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        total = loss.detach().sum() if loss.ndim else loss.detach()
        self.loss = self.loss + (float(total) if total.is_cpu else total.float())

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        total, self.loss = self.loss, 0.0
        if trainer.world_size > 1:  # so that all ranks fail together
            total = trainer.strategy.reduce(torch.as_tensor(total, dtype=torch.float32, device=pl_module.device))
        gradients = gradients_of(optimizer)
        loss, norm = read_together([total, gradient_norm(trainer, gradients) / loss_scale(trainer, optimizer)])
        if not math.isfinite(loss):
            raise diverged(f"the loss is {loss}", trainer.global_step + 1)
        self.run.gradient_norm = norm
        if math.isfinite(norm):
            clip(gradients, norm, self.max_norm)
        elif not getattr(trainer.precision_plugin, "scaler", None):  # in float16, it skips this step and tries less
            raise diverged(f"the gradient's norm is {norm}", trainer.global_step + 1)


class GradientNorm(Callback):
    """Logs the gradient's L2 norm before clipping, as `train/gradient_norm`."""

    def on_train_start(self, trainer: Any, pl_module: LightningModule) -> None:
        self.is_measured = any(isinstance(callback, NaNGuard) for callback in trainer.callbacks)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if not self.is_measured:
            self.run.gradient_norm = float(
                gradient_norm(trainer, gradients_of(optimizer)) / loss_scale(trainer, optimizer)
            )

    def measure(self) -> dict[str, float]:
        return {"train/gradient_norm": self.run.gradient_norm} if has_optimizer(self.run.task.trainer) else {}
