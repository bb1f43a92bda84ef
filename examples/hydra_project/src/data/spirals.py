"""Points on interleaved spirals, one arm for each class."""

import logging
import math

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

log = logging.getLogger(__name__)


class Spirals(LightningDataModule):
    parts: list[Dataset]

    def __init__(self, count: int = 1500, arms: int = 3, batch_size: int = 64, num_workers: int = 0) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)

    def setup(self, stage: str) -> None:
        count, arms, dice = self.hparams["count"], self.hparams["arms"], torch.Generator().manual_seed(0)
        radius, labels = torch.rand(count, generator=dice), torch.arange(count) % arms
        angle = 2 * math.pi * (labels / arms + radius) + 0.25 * torch.randn(count, generator=dice)
        points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
        self.parts = list(random_split(TensorDataset(points, labels), [0.6, 0.2, 0.2], dice))
        log.info("Drew %d points on %d arms.", count, arms)

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.parts[0], shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.parts[1])

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.parts[2])

    def _loader(self, part: Dataset, shuffle: bool = False) -> DataLoader:
        return DataLoader(
            part, batch_size=self.hparams["batch_size"], shuffle=shuffle, num_workers=self.hparams["num_workers"]
        )
