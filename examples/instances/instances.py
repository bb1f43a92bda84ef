"""Instance segmentation with the discriminative loss (De Brabandere, Neven and Van Gool 2017).

A network gives each pixel an embedding. The loss pulls those of one shape to their mean and pushes the means apart,
so that clustering finds the shapes, however many there are. The foreground, a separate problem, is taken as given.

lehr train --config-dir examples/instances model=instances
"""

import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad
from torch.utils.data import DataLoader, TensorDataset

SIZE, PULL, PUSH = 24, 0.5, 1.5  # the images' side, and the paper's margins δv and δd
GRID = torch.cartesian_prod(torch.arange(SIZE), torch.arange(SIZE)).view(SIZE, SIZE, 2)
PLACES = (GRID.flatten(0, 1) - SIZE / 2) / 2  # alone, they cluster best at about 0.6 of this scale: the baseline


def draw_shapes(count: int, seed: int) -> TensorDataset:
    """Piles of 2 to 4 diamonds, discs and squares, shaded alike: (1, y, x) images and (y, x) labels, 0 for none."""
    dice = torch.Generator().manual_seed(seed)
    images, labels = torch.zeros(count, SIZE, SIZE), torch.zeros(count, SIZE, SIZE, dtype=torch.long)
    for index in range(count):
        for label in range(1, 3 + index % 3):
            centre, radius = 4 + (SIZE - 9) * torch.rand(2, generator=dice), 3 + 2 * torch.rand((), generator=dice)
            distance = (GRID - centre).norm([1, 2, math.inf][torch.randint(3, (), generator=dice)], dim=2) / radius
            images[index] = torch.where(distance < 1, 1 - 0.7 * distance, images[index])
            labels[index][distance < 1] = label
    return TensorDataset(images[:, None], labels)


def discriminative_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Per image, mean [‖μ - x‖ - δv]₊² within shapes + mean [2 δd - ‖μ - μ'‖]₊² between them + 0.001 mean ‖μ‖.

    Args:
        embeddings: (batch, pixels, dim).
        labels: (batch, pixels), 0 for the background, which does not count. A label may have no pixels.
    """
    members = one_hot(labels)[..., 1:].float()
    weights, present = members / members.sum(1, keepdim=True).clamp(min=1), members.amax(1)
    means = weights.mT @ embeddings
    pull = ((members @ means - embeddings).norm(dim=2) - PULL).relu().square()
    push = (2 * PUSH - (means[:, None] - means[:, :, None]).norm(dim=3)).relu().square()
    pairs = (present[:, None] * present[:, :, None]).triu(1)
    within = ((pull * weights.sum(2)).sum(1) + 0.001 * means.norm(dim=2).sum(1)) / present.sum(1).clamp(min=1)
    return within + (push * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)


def cluster(embeddings: Tensor, foreground: Tensor) -> Tensor:
    """Labels from 1 for (pixels, dim) embeddings, by mean shift: each point moves to the mean of those within δd."""
    points, labels = embeddings[foreground], torch.zeros_like(foreground, dtype=torch.long)
    for _ in range(4):
        near = (torch.cdist(points, points) < PUSH).float()
        points = near @ points / near.sum(1, keepdim=True)
    return labels.masked_scatter(foreground, near.argmax(1).unique(return_inverse=True)[1] + 1)


def symmetric_best_dice(found: Tensor, truth: Tensor) -> Tensor:
    """Each shape's best 2 |A ∩ B| / (|A| + |B|) in the other (pixels,) labelling, averaged; the worse way round."""
    first, second = ((labels == labels[labels > 0].unique()[:, None]).float() for labels in (found, truth))
    dice = 2 * first @ second.T / (first.sum(1)[:, None] + second.sum(1))
    return torch.minimum(dice.amax(0).mean(), dice.amax(1).mean())


class Instances(LightningModule):
    def __init__(self, dim: int = 4, width: int = 24, lr: float = 0.01, count: int = 3200, held_out: int = 200) -> None:
        super().__init__()
        self.lr, self.count, self.held_out = lr, count, held_out
        convolutions = [nn.Conv2d(1, width, 3, padding=1)]
        convolutions += [nn.Conv2d(width, width, 3, padding=gap, dilation=gap) for gap in (1, 2, 1)]
        layers = [nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()) for convolution in convolutions]
        self.network = nn.Sequential(*layers, nn.Conv2d(width, dim, 1))
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """(batch, pixels, dim) embeddings. The pixels' places, inputs in the paper, are added to tell twins apart."""
        features = self.network(images).flatten(2).mT
        return features + pad(PLACES.to(features), (0, features.shape[2] - 2))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = discriminative_loss(self(batch[0]), batch[1].flatten(1)).mean()
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        split, truths = "test" if self.trainer.testing else "val", batch[1].flatten(1).cpu()
        for embeddings, truth in zip(self(batch[0]).float().cpu(), truths, strict=True):
            for name, points in {"dice": embeddings, "dice_of_places": 0.6 * PLACES}.items():
                self.log(f"{split}/{name}", symmetric_best_dice(cluster(points, truth > 0), truth), batch_size=1)

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(draw_shapes(self.count, seed=0), batch_size=16, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(draw_shapes(self.held_out, seed=1), batch_size=100)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(draw_shapes(self.held_out, seed=2), batch_size=100)

    @torch.no_grad()
    def figure(self) -> Figure:
        image, truth = draw_shapes(3, seed=2)[2]
        embeddings, shown = self(image[None].to(self.device))[0].float().cpu(), truth.flatten() > 0
        plane = embeddings[shown] @ torch.pca_lowrank(embeddings[shown], q=2)[2]
        figure = Figure(figsize=(8, 3), layout="constrained")
        left, middle, right = figure.subplots(1, 3)
        left.imshow(image[0], cmap="gray")
        left.set(title="Image", xlabel="x", ylabel="y")
        middle.scatter(*plane.T, c=truth.flatten()[shown], s=6, cmap="Dark2", vmin=1, vmax=8)
        middle.set(title="Embeddings, by true shape", xlabel="first component", ylabel="second component")
        right.imshow(cluster(embeddings, shown).where(shown, math.nan).view(SIZE, SIZE), "tab10", vmin=1, vmax=10)
        right.set(title="Clusters", xlabel="x", ylabel="y")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "instances.png"))
