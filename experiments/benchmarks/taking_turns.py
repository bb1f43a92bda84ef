"""One side of `bench_steps.py`. As a program, it fits a tiny plain module, with `ExactResume` if told "exact"."""

import os
import sys
import time
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset


class TakingTurns(pl.Callback):
    """After each stretch of steps it prints the seconds that they took, and waits for a line."""

    def __init__(self) -> None:
        self.stretch, self.began = int(os.environ["STRETCH"]), time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.global_step % self.stretch == 0:
            print(time.perf_counter() - self.began, flush=True)
            sys.stdin.readline()
            self.began = time.perf_counter()


class Tiny(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        return self.layer(batch[0]).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.01)


if __name__ == "__main__":
    from lehr.callbacks import ExactResume

    callbacks = [TakingTurns(), *[ExactResume(minutes=10)] * (sys.argv[1] == "exact")]
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    loader = DataLoader(TensorDataset(torch.randn(8000, 8)), batch_size=8, shuffle=True)
    pl.Trainer(accelerator="cpu", max_epochs=-1, callbacks=callbacks, **quiet).fit(Tiny(), loader)
