"""Central similarity quantization (Yuan et al. 2020): an image's hash is drawn towards the centre of its labels.

The classes' centres are rows of a Hadamard matrix, and an image with several labels takes their majority. Each image
here is a strip of one to three garments from Fashion-MNIST. The baseline is random projection (Charikar 2002).

lehr train --config-dir examples/hashing model=hashing
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, one_hot
from torch.utils.data import DataLoader, TensorDataset

from lehr.tasks.image.data import FashionMnist

CLASSES, SIDE, RETRIEVED = 10, 14, 50


def hadamard_centres(classes: int, bits: int) -> Tensor:
    """(classes, bits) signs: rows of [H; −H], where H₂ₙ = H₂ ⊗ Hₙ. Any two differ in half their bits or all."""
    if bits & (bits - 1) or 2 * bits < classes:
        raise ValueError(f"bits must be a power of two, and at least half of the {classes} classes, but is {bits}.")
    matrix = torch.ones(1, 1)
    while len(matrix) < bits:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return torch.cat([matrix, -matrix])[:classes]


def majority(labels: Tensor, centres: Tensor, ties: Tensor) -> Tensor:
    """Each bit by a vote among the centres of (batch, classes) 0/1 `labels`. The (bits,) signs `ties` settle a draw."""
    return (labels @ centres + ties / 2).sign()


def central_loss(logits: Tensor, targets: Tensor, quantization: float) -> Tensor:
    """BCE(h, c) + λ log cosh(|2h − 1| − 1), where h = σ(logits), and c is the (batch, bits) signs `targets` as bits."""
    undecided = (2 * logits.sigmoid() - 1).abs() - 1
    return binary_cross_entropy_with_logits(logits, (targets + 1) / 2) + quantization * undecided.cosh().log().mean()


def retrieve(codes: Tensor, count: int) -> Tensor:
    """For each of the (images, bits) boolean codes, the `count` nearest others by Hamming distance."""
    distances = torch.cdist(codes.float(), codes.float(), p=1).fill_diagonal_(torch.inf)
    return distances.argsort(stable=True)[:, :count]


def precision(neighbours: Tensor, labels: Tensor) -> Tensor:
    """For each k, the share of an image's first k (images, count) `neighbours` that have a label in common with it."""
    relevant = (labels[:, None] * labels[neighbours]).amax(2).mean(0)
    return torch.stack([relevant[:k].mean() for k in range(1, len(relevant) + 1)])


def strips(split: str, count: int) -> TensorDataset:
    """Up to `count` (1, SIDE, 3 · SIDE) images and their 0/1 labels. No garment is in two of them."""
    garments = getattr(FashionMnist().splits, split)
    count, generator = min(count, len(garments) // 3), torch.Generator().manual_seed(0)
    images, classes = garments[: 3 * count][:2]
    ranks = torch.rand(count, 3, generator=generator).argsort()
    present = ranks <= torch.randint(3, (count, 1), generator=generator)
    cells = avg_pool2d(images, 2).view(count, 3, 1, SIDE, SIDE) * present[..., None, None, None]
    labels = (one_hot(classes, CLASSES).view(count, 3, CLASSES) * present[..., None]).amax(1)
    return TensorDataset(torch.cat(cells.unbind(1), dim=3), labels.float())


class CentralHashing(LightningModule):
    centres: Tensor
    ties: Tensor
    projection: Tensor

    def __init__(self, bits: int = 32, quantization: float = 0.1, lr: float = 0.003, images: int = 19000) -> None:
        super().__init__()
        self.quantization, self.lr, self.images = quantization, lr, images
        self.cells = nn.Sequential(nn.Conv2d(1, 256, SIDE, stride=SIDE), nn.ReLU(), nn.Conv2d(256, 128, 1))
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, bits))
        self.register_buffer("centres", hadamard_centres(CLASSES, bits))
        self.register_buffer("ties", 2.0 * torch.randint(2, (bits,)) - 1)  # drawn once: equal labels, equal centres
        self.register_buffer("projection", torch.randn(3 * SIDE**2, bits))

    def forward(self, images: Tensor) -> Tensor:
        """(batch, bits) logits, whose signs are the hash."""
        return self.head(self.cells(images).amax((2, 3)))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        loss = central_loss(self(images), majority(labels, self.centres, self.ties), self.quantization)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        images, labels = batch
        self.log("val/precision", precision(retrieve(self(images) > 0, RETRIEVED), labels)[-1])

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        images, labels = batch
        learnt = retrieve(self(images) > 0, RETRIEVED)
        projected = retrieve((images - images.mean(0)).flatten(1) @ self.projection > 0, RETRIEVED)
        self.curves = precision(learnt, labels), precision(projected, labels)
        self.log_dict({"test/precision": self.curves[0][-1], "test/projection_precision": self.curves[1][-1]})
        self.shown = torch.cat([images[:6, None], images[learnt[:6, :2]]], 1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(strips("train", self.images), batch_size=64, shuffle=True)

    def val_dataloader(self) -> DataLoader:  # one batch, since each image searches all the others
        return DataLoader(strips("val", self.images), batch_size=self.images)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(strips("test", self.images), batch_size=self.images)

    def figure(self) -> Figure:
        figure = Figure(figsize=(8, 3), layout="constrained")
        left, right = figure.subplots(1, 2)
        sheet = nn.functional.pad(self.shown[:, :, 0].cpu(), (1, 1, 1, 1), value=1).transpose(1, 2)
        left.imshow(sheet.flatten(2).flatten(0, 1).numpy(), cmap="gray", extent=(-0.5, 2.5, 6.5, 0.5), aspect=1 / 3)
        left.set(xticks=[0, 1, 2], xticklabels=["query", "nearest", "second"], ylabel="test image")
        for curve, label in zip(self.curves, ("Hadamard centres", "random projections"), strict=True):
            right.plot(range(1, len(curve) + 1), curve.cpu(), label=label)
        right.set(xlabel="images retrieved", ylabel="precision", ylim=(0, 1))
        right.legend()
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "hashing.png"))
