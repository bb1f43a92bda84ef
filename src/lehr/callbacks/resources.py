"""Speed and memory. These are the only logged values that differ between two runs of one config."""

import torch
from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback
from lehr.memory import peak_resident_bytes


class Throughput(Callback):
    """Logs steps and examples a second since the previous line, over all ranks, without validation and saving."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.previous = (self.run.step, self.run.examples, self.run.train_seconds)

    def measure(self) -> dict[str, float]:
        now = (self.run.step, self.run.examples, self.run.train_seconds)
        steps, examples, seconds = (new - old for new, old in zip(now, self.previous, strict=True))
        self.previous = now
        return {"speed/steps_per_second": steps / seconds, "speed/examples_per_second": examples / seconds}


class PeakMemory(Callback):
    """Logs the most memory that this process has held, and the same for its GPU."""

    def measure(self) -> dict[str, float]:
        values = {"memory/peak_mb": peak_resident_bytes() / 2**20}
        if (device := self.run.task.device).type == "cuda":
            values["memory/peak_gpu_mb"] = torch.cuda.max_memory_allocated(device) / 2**20
        return values
