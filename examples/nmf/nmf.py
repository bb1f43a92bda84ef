"""Nonnegative matrix factorization, X ≈ AP, by multiplicative updates for the β-divergence, with β ≤ 2.

Each update minimises a bound on the loss that touches it at the current point, so the loss never rises (Févotte and
Idier 2011). The rows of P have unit length: the constraint's Lagrange multiplier is found inside the update, by
Newton's method (Leplat, Gillis and Idier 2021). Nothing here takes a gradient.

lehr train --config-dir examples/nmf model=nmf
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.data import DataLoader, TensorDataset


def divergence(x: Tensor, y: Tensor, beta: float) -> Tensor:
    """The mean of d_β(x | y): Itakura-Saito at β = 0, Kullback-Leibler at 1, half the squared error at 2."""
    if beta == 0:
        return (x / y - (x / y).log() - 1).mean()
    if beta == 1:
        return (x.xlogy(x / y) - x + y).mean()
    return (x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)).mean() / (beta * (beta - 1))


def update_amounts(x: Tensor, amounts: Tensor, parts: Tensor, beta: float) -> Tensor:
    """A ← A (X Y^(β-2) Pᵀ / Y^(β-1) Pᵀ)^γ with Y = AP, for X (samples, bands), A (samples, rank), P (rank, bands)."""
    y = amounts @ parts
    return amounts * ((x * y ** (beta - 2)) @ parts.T / (y ** (beta - 1) @ parts.T)) ** (1 / max(2 - beta, 1))


def update_parts(x: Tensor, amounts: Tensor, parts: Tensor, beta: float) -> Tensor:
    """P ← (c / (d + μ))^(1 / (3-β)), with each row's μ such that its length is 1.

    This minimises the bound plus μ‖p‖² / 2, where the bound takes a parabola for the loss's rising term.
    ‖p‖^(β-3) is concave in μ, so Newton's method, started below the root, climbs to it and never overshoots.
    """
    y = amounts @ parts
    c = amounts.T @ (x * y ** (beta - 2)) * parts ** (2 - beta)
    d = amounts.T @ y ** (beta - 1) / parts
    mu = (c - d).amax(1, keepdim=True)  # a row's largest entry is then 1
    for _ in range(12):
        squares = (c / (d + mu)) ** (2 / (3 - beta))
        total = squares.sum(1, keepdim=True)
        mu = mu + total * (total ** ((3 - beta) / 2) - 1) / (squares / (d + mu)).sum(1, keepdim=True)
    return (c / (d + mu)) ** (1 / (3 - beta))


def simulate(samples: int, rank: int, bands: int = 100) -> tuple[Tensor, Tensor]:
    """Spectra (samples, bands) with 10% noise, and the parts (rank, bands) of three peaks each that they mix."""
    dice = torch.Generator().manual_seed(0)
    peaks = torch.rand(rank, 3, 1, generator=dice, dtype=torch.float64)
    parts = normalize(0.02 + (-(((torch.linspace(0, 1, bands) - peaks) / 0.03) ** 2)).exp().sum(1))
    amounts = 10 * torch.rand(samples, rank, generator=dice, dtype=torch.float64) ** 3
    return amounts @ parts * (0.1 * torch.randn(samples, bands, generator=dice)).exp(), parts


class NMF(LightningModule):
    def __init__(self, rank: int = 4, beta: float = 1.0, samples: int = 400) -> None:
        super().__init__()
        if beta > 2:
            raise ValueError(f"beta is {beta}, but the bound holds only up to 2.")
        self.automatic_optimization, self.beta = False, beta
        spectra, planted = simulate(3 * samples, rank)
        self.train_x, self.val_x, self.test_x = spectra.chunk(3)
        self.planted = nn.Buffer(planted)
        self.parts = nn.Buffer(normalize(0.1 + torch.rand_like(planted)))
        self.amounts = nn.Buffer(0.1 + torch.rand(samples, rank, dtype=planted.dtype))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> None:
        (x,) = batch
        self.amounts.copy_(update_amounts(x, self.amounts, self.parts, self.beta))
        self.parts.copy_(update_parts(x, self.amounts, self.parts, self.beta))
        self.log("train/loss", divergence(x, self.amounts @ self.parts, self.beta))

    def evaluate(self, split: str, x: Tensor) -> None:
        for name, parts in {"loss": self.parts, "planted_loss": self.planted}.items():
            amounts = x.new_ones(len(x), len(parts))
            for _ in range(200):  # new spectra need their own amounts
                amounts = update_amounts(x, amounts, parts, self.beta)
            self.log(f"{split}/{name}", divergence(x, amounts @ parts, self.beta))
        self.log(f"{split}/worst_cosine", (self.planted @ self.parts.T).amax(1).min())

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("test", *batch)

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.train_x[None]), batch_size=None)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.val_x[None]), batch_size=None)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.test_x[None]), batch_size=None)

    def figure(self) -> Figure:
        figure = Figure(figsize=(8, 3), layout="constrained")
        axes = figure.add_subplot(xlabel="band", ylabel="intensity", title="Parts: found (lines), planted (dots)")
        axes.plot(self.parts.T.cpu())
        axes.plot(self.planted.T.cpu(), "k.", markersize=2)
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "nmf.png"))
