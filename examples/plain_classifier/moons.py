"""A classifier and its data, in ordinary Lightning.

lehr train --config-dir examples/plain_classifier model=mlp data=moons trainer.max_epochs=5
"""

import math
from collections.abc import Callable

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy


class Classifier(LightningModule):
    def __init__(self, network: nn.Module, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.network, self.make_optimizer = network, optimizer
        self.accuracy = MulticlassAccuracy(num_classes=2, average="micro")

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        points, labels = batch
        loss = nn.functional.cross_entropy(self(points), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.accuracy.update(self(batch[0]), batch[1])
        self.log("val/accuracy", self.accuracy)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.accuracy.update(self(batch[0]), batch[1])
        self.log("test/accuracy", self.accuracy)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer(self.parameters())


class Moons(LightningDataModule):
    """Points on two interleaved half circles, which no straight line separates."""

    def __init__(self, count: int = 2000, noise: float = 0.15, batch_size: int = 32) -> None:
        super().__init__()
        self.count, self.noise, self.batch_size = count, noise, batch_size

    def setup(self, stage: str) -> None:
        generator = torch.Generator().manual_seed(0)
        labels = torch.arange(self.count) % 2
        angles = math.pi * torch.rand(self.count, generator=generator)
        points = (1 - 2 * labels[:, None]) * torch.stack([angles.cos() - 0.5, angles.sin() - 0.25], dim=1)
        points += self.noise * torch.randn(self.count, 2, generator=generator)
        self.train, self.val, self.test = random_split(TensorDataset(points, labels), [0.8, 0.1, 0.1], generator)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test, self.batch_size)
