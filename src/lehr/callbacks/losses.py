"""Training losses: checked at every step, and logged as their mean since the previous line."""

import math
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.base import Callback
from lehr.errors import RunError


class TrainingLosses(Callback):
    def __init__(self, log_every_n_steps: int) -> None:
        self.log_every_n_steps = log_every_n_steps
        self.batches: list[Tensor] = []
        self.sums: dict[str, float] = {}

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        self.batches.append(torch.stack([value.float() for value in self.run.task.latest_losses.values()]))

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        # Reduced at every step, so that all ranks hold the same sums and fail together.
        own = self.batches[0] if len(self.batches) == 1 else torch.stack(self.batches).mean(0)
        means = trainer.strategy.reduce(own, reduce_op="mean").tolist()
        self.batches.clear()
        if self.run.step % self.log_every_n_steps == 0:
            self.sums = {}
        for name, value in zip(self.run.task.latest_losses, means, strict=True):
            if not math.isfinite(value):
                raise diverged(f"train/{name} is {value}", self.run.step + 1)
            self.sums[name] = self.sums.get(name, 0.0) + value

    def measure(self) -> dict[str, float]:
        steps = self.run.step % self.log_every_n_steps or self.log_every_n_steps
        return {f"train/{name}": total / steps for name, total in self.sums.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums = state_dict["sums"]


def diverged(what: str, step: int) -> RunError:
    return RunError(
        f"training diverged at step {step}: {what}, a non-finite value.\n"
        "Try a lower optimizer.lr, or set trainer.gradient_clip_val."
    )
