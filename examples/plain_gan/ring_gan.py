"""A GAN (Goodfellow et al. 2014) and its data, in ordinary Lightning, with two optimizers that it steps itself.

lehr train --config-dir examples/plain_gan model=gan data=ring trainer.max_epochs=20 monitor.metric=val/distance
"""

import math
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader, TensorDataset


def chamfer_distance(real: Tensor, fake: Tensor) -> Tensor:
    """The mean distance to the other set's nearest point, added over both directions.

    One direction grows with stray samples, and the other with modes that were missed.

    Args:
        real, fake: (count, 2) points.
    """
    distances = torch.cdist(real, fake)
    return distances.amin(0).mean() + distances.amin(1).mean()


def perceptron(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )


class GAN(LightningModule):
    def __init__(self, latent: int = 2, width: int = 64, lr: float = 0.002) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.latent, self.lr = latent, lr
        self.generator, self.discriminator = perceptron(latent, width, 2), perceptron(2, width, 1)

    def forward(self, count: int) -> Tensor:
        return self.generator(torch.randn(count, self.latent, device=self.device))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> None:
        (real,) = batch
        fake = self(len(real))
        optimizers: Any = self.optimizers()

        caught = softplus(-self.discriminator(real)).mean() + softplus(self.discriminator(fake.detach())).mean()
        self.descend(optimizers[0], caught)
        fooled = softplus(-self.discriminator(fake)).mean()
        self.descend(optimizers[1], fooled)
        self.log_dict({"train/discriminator_loss": caught, "train/generator_loss": fooled})

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        (real,) = batch
        self.log("val/distance", chamfer_distance(real, self(len(real))))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        parts = (self.discriminator, self.generator)
        return [torch.optim.Adam(part.parameters(), self.lr, betas=(0.5, 0.9)) for part in parts]


class Ring(LightningDataModule):
    """A mixture of Gaussians of deviation `spread`, evenly spaced on a circle of radius 2."""

    def __init__(self, modes: int = 8, spread: float = 0.1, count: int = 6400, batch_size: int = 128) -> None:
        super().__init__()
        self.modes, self.spread, self.count, self.batch_size = modes, spread, count, batch_size

    def draw(self, count: int, seed: int) -> TensorDataset:
        angles = 2 * math.pi * torch.arange(count) / self.modes
        noise = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
        return TensorDataset(2 * torch.stack([angles.cos(), angles.sin()], dim=1) + self.spread * noise)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.draw(self.count, seed=0), self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.draw(1000, seed=1), batch_size=1000)
