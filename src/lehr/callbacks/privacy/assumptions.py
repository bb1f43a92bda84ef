"""What DP-SGD's guarantee assumes of a Trainer and its module, as far as that shows without a trial step."""

from collections.abc import Container
from typing import Any

from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lehr.callbacks.instrument import require_one_loss
from lehr.callbacks.quantization import GradientQuantization
from lehr.errors import Unsuited


def require_at_start(trainer: Any, module: LightningModule, accounted_steps: int) -> None:
    require_one_loss(module)
    if accounted_steps != trainer.global_step:
        raise Unsuited(f"the Trainer is at step {trainer.global_step}, and its account at {accounted_steps}.")
    if getattr(trainer.precision_plugin, "scaler", None):
        raise Unsuited("float16 skips steps that overflow, which depends on the data. Use bf16-mixed.")
    if any(isinstance(other, GradientQuantization) for other in trainer.callbacks) and trainer.world_size > 1:
        raise Unsuited("its ranks exchange whole gradients, so quantisation would do nothing.")
    for name, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.training:
            raise Unsuited(f"{name} normalises over a batch's examples. Use GroupNorm or LayerNorm.")


def require_unchanged(trainer: Any, module: LightningModule, trained: Container[Tensor], accumulated: int) -> None:
    """The same weights must train as at the start, and a step must have as many batches."""
    for name, weight in module.named_parameters():
        if weight.requires_grad != (weight in trained):
            raise Unsuited(f"{name} was frozen or thawed during training.")
    if trainer.accumulate_grad_batches != accumulated:
        raise Unsuited("accumulate_grad_batches has changed, and with it the chance that a step takes an example.")


def versions(module: nn.Module) -> dict[str, tuple[int, int]]:
    """For each weight and buffer, something that changes when it is written to or replaced."""
    return {name: (id(each), each._version) for name, each in (*module.named_parameters(), *module.named_buffers())}
