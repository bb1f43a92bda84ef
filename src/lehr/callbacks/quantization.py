"""Few-bit gradients (QSGD, Alistarh et al. 2017).

Each bucket is scaled by its largest magnitude to ±(2^(bits − 1) − 1), and rounded up or down at random without bias.
"""

from typing import Any, Literal

import torch
import torch.distributed as dist
from pydantic import PositiveInt
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.parallel import DistributedDataParallel

from lehr.callbacks.base import Callback
from lehr.core import streams
from lehr.core.gradients import gradients_of
from lehr.core.host import read_together


def encode(values: Tensor, bits: int, bucket_size: int, generator: torch.Generator | None = None) -> Tensor:
    """A message of bytes: each bucket's float32 scale, then all levels, packed."""
    top, per_byte = 2 ** (bits - 1) - 1, 8 // bits
    buckets = pad(values.flatten().float(), (0, -values.numel() % bucket_size)).view(-1, bucket_size)
    scales = buckets.abs().amax(1, keepdim=True)
    draws = torch.rand(buckets.shape, device=buckets.device, generator=generator)
    levels = (buckets / scales.where(scales > 0, 1) * top + draws).floor().clamp(-top, top) + top
    levels = pad(levels.flatten()[: values.numel()].byte(), (0, -values.numel() % per_byte))
    packed = (levels.view(-1, per_byte) << _shifts(bits, values.device)).sum(1, dtype=torch.uint8)
    return torch.cat([scales.flatten().view(torch.uint8), packed])


def decode(message: Tensor, count: int, bits: int, bucket_size: int) -> Tensor:
    """The `count` values that a message of `encode` stands for."""
    top, (scales, packed) = 2 ** (bits - 1) - 1, message.tensor_split([4 * -(-count // bucket_size)])
    levels = (packed[:, None] >> _shifts(bits, message.device) & 2**bits - 1).flatten()[:count]
    return (levels.float() - top) / top * scales.view(torch.float32).repeat_interleave(bucket_size)[:count]


def _shifts(bits: int, device: torch.device) -> Tensor:
    return torch.arange(0, 8, bits, dtype=torch.uint8, device=device)


class GradientQuantization(Callback):
    """Rounds gradients to a few bits at random, without bias, and logs the bytes saved and the error.

    Under DDP the rounded gradients are what the ranks exchange. One process applies the same rounding to its own.

    Args:
        bits: for each element of the gradient.
        bucket_size: the number of elements that share a scale.
    """

    needs_dense_gradients = True

    def __init__(self, bits: Literal[2, 4, 8] = 4, bucket_size: PositiveInt = 512) -> None:
        self.format = (bits, bucket_size)
        self.step = -1
        self.figures: list[Tensor | float] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(trainer.strategy.model, DistributedDataParallel):
            trainer.strategy.model.register_comm_hook(None, self.exchange)

    def exchange(self, state: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        """DDP's communication hook: send this rank's rounded gradient, and average those of all ranks."""
        gradient, ranks = bucket.buffer(), dist.get_world_size()
        message, _ = self._quantized(gradient, dist.get_rank(), bucket.index())
        messages = [torch.empty_like(message) for _ in range(ranks)]

        def averaged(done: object) -> Tensor:
            return gradient.copy_(torch.stack([decode(each, len(gradient), *self.format) for each in messages]).mean(0))

        return dist.all_gather(messages, message, async_op=True).get_future().then(averaged)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        for place, gradient in enumerate(gradients_of(optimizer) if trainer.world_size == 1 else ()):
            gradient.copy_(self._quantized(gradient, 0, place)[1].view(gradient.shape))

    def measure(self) -> dict[str, float]:
        """The bytes, the compression and the relative error of one rank's messages in the latest step."""
        table = torch.tensor(read_together(self.figures), dtype=torch.float64).view(-1, 4)
        sent, plain, error, norm = sum(table, table.new_zeros(4)).tolist()
        values = {"bytes": sent, "compression": plain / sent, "relative_error": (error / norm) ** 0.5 if norm else 0.0}
        return {f"quantization/{name}": value for name, value in values.items()}

    def _quantized(self, gradient: Tensor, rank: int, place: int) -> tuple[Tensor, Tensor]:
        key = (self.run.seed, "quantization", self.run.task.global_step, rank, place)
        message = encode(gradient, *self.format, streams.generator(*key, device=gradient.device))
        decoded = decode(message, gradient.numel(), *self.format)
        if self.step != self.run.step:
            self.step, self.figures = self.run.step, []
        squares = (part.square().sum() for part in (decoded - gradient.flatten(), gradient))
        self.figures += [len(message), 4 * gradient.numel(), *squares]
        return message, decoded
