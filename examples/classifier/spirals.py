"""A plain classifier and its data, which belong to no family.

lehr train --config-dir examples/classifier model=classifier
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from lehr.core import DataModule, Prediction, Probability, Splits, Table, Task, Totals, fingerprint


@dataclass(frozen=True)
class Points:
    """What the datamodule tells the model."""

    features: int
    classes: int


class Spirals(DataModule[Points]):
    """Synthetic points on the arms of a spiral."""

    info_type = Points

    def __init__(self, arms: PositiveInt = 3, count: PositiveInt = 1000, **loading: Any) -> None:
        super().__init__(**loading)
        self.arms, self.count = arms, count

    def load(self) -> Splits[Points]:
        radii, wobble = torch.rand(2, self.count, generator=torch.Generator().manual_seed(0))
        labels = torch.arange(self.count) % self.arms
        angles = 2 * math.pi * labels / self.arms + 4 * radii + 0.6 * wobble
        points = radii[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)
        cuts = [self.count * 8 // 10, self.count * 9 // 10]
        train, val, test = map(TensorDataset, points.tensor_split(cuts), labels.tensor_split(cuts))
        return Splits(Points(2, self.arms), train, val, test, fingerprint(points, labels), "Drew a synthetic spiral.")


class Classifier(Task):
    info_type = Points
    schedulable = ("label_smoothing",)

    def __init__(self, data: Points, width: PositiveInt = 64, label_smoothing: Probability = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.network = nn.Sequential(nn.Linear(data.features, width), nn.GELU(), nn.Linear(width, data.classes))

    def losses(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        points, labels = batch
        return {"loss": nn.functional.cross_entropy(self.network(points), labels, label_smoothing=self.label_smoothing)}

    def tally(self, batch: tuple[Tensor, Tensor]) -> Totals:
        points, labels = batch
        return {"accuracy": (self.network(points).argmax(1) == labels).sum(), "count": torch.tensor(len(labels))}

    def predict(self, x: float, y: float) -> Prediction:
        chances = self.network(torch.tensor([x, y])).softmax(0).tolist()
        return Prediction(f"At ({x}, {y})", Table(("label", "score"), list(enumerate(chances))))
