"""Validation and test metrics, from totals that are added over batches and then, once, over ranks."""

import math
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback
from lehr.core import Task, Totals
from lehr.errors import RunError


class Evaluation(Callback):
    """After a pass, `totals` and `metrics` hold its results, the same on every rank."""

    def __init__(self) -> None:
        self.totals: Totals = {}
        self.metrics: dict[str, float] = {}

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.totals = {}

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self._add(outputs)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Task)
        if trainer.world_size > 1:
            shares: list[Any] = [None] * trainer.world_size
            dist.all_gather_object(shares, self.totals)
            self.totals = {}
            for share in shares:
                self._add(share)
        split = "test" if trainer.testing else "val"
        self.metrics = {f"{split}/{name}": float(value) for name, value in pl_module.metrics(self.totals).items()}
        for name, value in self.metrics.items():
            if not math.isfinite(value):
                raise RunError(f"{name} is {value} at step {self.run.step}: the model gives non-finite values.")

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
    on_test_epoch_end = on_validation_epoch_end

    def _add(self, totals: Totals) -> None:
        for name, value in totals.items():
            self.totals[name] = self.totals.get(name, 0) + torch.as_tensor(value).cpu().double()
