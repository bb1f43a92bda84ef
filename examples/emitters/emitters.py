"""Finding emitters in simulated microscope frames, nearly as precisely as the Cramér-Rao bound allows.

As in DECODE (Speiser et al. 2021), a network that is trained on simulations says for each pixel whether an emitter is
there, and how far from the pixel's centre. The bound is that of Ober et al. (2004). Lengths are in pixels.

lehr train --config-dir examples/emitters model=emitters
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d
from torch.utils.data import DataLoader, TensorDataset

SIDE, SIGMA, BACKGROUND = 20, 1.0, 10.0
CORNERS = torch.tensor([[1.5, 1.5], [1.5, 11.5], [11.5, 1.5], [11.5, 11.5]])


def expected_counts(positions: Tensor, photons: Tensor) -> Tensor:
    """μ = background + Σ photons · (a Gaussian's integral over the pixel), of shape (…, SIDE, SIDE).

    Positions are (…, emitters, 2) rows and columns, and photons (…, emitters). Pixel i reaches from i − ½ to i + ½.
    """
    edges = torch.arange(SIDE + 1, device=positions.device) - 0.5
    rows, columns = torch.special.ndtr((edges - positions[..., None]) / SIGMA).diff().unbind(-2)
    return BACKGROUND + (photons[..., None] * rows).mT @ columns


def cramer_rao(positions: Tensor, photons: Tensor) -> Tensor:
    """(count, 2) least variances of unbiased estimates, for (count, 2) lone emitters of known brightness.

    They are the diagonal of I⁻¹, where Poisson counts have the Fisher information I = Σ ∇μ ∇μᵀ / μ over the pixels.
    """
    positions, photons = positions[:, None], photons[:, None]
    steps = 0.01 * torch.eye(2, device=positions.device)[:, None, None]
    slopes = (expected_counts(positions + steps, photons) - expected_counts(positions - steps, photons)) / 0.02
    information = (slopes[:, None] * slopes / expected_counts(positions, photons)).sum((-2, -1))
    return information.permute(2, 0, 1).inverse().diagonal(dim1=1, dim2=2)


def simulate(count: int, seed: int) -> TensorDataset:
    """Frames, positions and photons. Each quarter of a frame may hold an emitter, at least 4 pixels from the others."""
    generator = torch.Generator().manual_seed(seed)
    positions = CORNERS + 6 * torch.rand(count, 4, 2, generator=generator)
    brightness, chance = torch.rand(2, count, 4, generator=generator)
    photons = 200 * 10**brightness * (chance < 0.75)
    return TensorDataset(torch.poisson(expected_counts(positions, photons), generator), positions, photons)


class EmitterFinder(LightningModule):
    centres: Tensor

    def __init__(self, width: int = 16, lr: float = 0.01, frames: int = 16000, batch_size: int = 16) -> None:
        super().__init__()
        self.lr, self.frames, self.batch_size = lr, frames, batch_size
        self.network = nn.Sequential(nn.Conv2d(1, width, 5, padding=2), nn.SiLU())
        self.network.extend([nn.Conv2d(width, width, 3, padding=1), nn.SiLU(), nn.Conv2d(width, width, 1), nn.SiLU()])
        self.network.append(nn.Conv2d(width, 3, 1))
        self.register_buffer("centres", torch.cartesian_prod(*[torch.arange(float(SIDE))] * 2))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """For each pixel, the logit that an emitter is near, (batch, SIDE²), and its position, (batch, SIDE², 2)."""
        steadied = (frames.sqrt() - BACKGROUND**0.5) / 4  # the root of a Poisson count has a steady variance
        outputs = self.network(steadied[:, None]).flatten(2).mT
        return outputs[..., 0], self.centres + outputs[..., 1:]

    def find(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The frame's number, (found,), and the position, (found, 2), at each peak of the logits above 0."""
        logits, guesses = self(frames)
        peaks = (logits > 0) & (logits == max_pool2d(logits.view(-1, SIDE, SIDE), 5, 1, 2).flatten(1))
        return peaks.nonzero()[:, 0], guesses[peaks]

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        frames, positions, photons = batch
        logits, guesses = self(frames)
        distances = (self.centres - positions[:, :, None]).square().sum(-1)  # (batch, emitters, SIDE²), squared
        nearness = (photons > 0)[..., None] * torch.exp(-distances)
        errors = (guesses[:, None] - positions[:, :, None]).norm(dim=-1)
        loss = binary_cross_entropy_with_logits(logits, nearness.amax(1)) + 10 * (nearness**2 * errors).mean()
        self.log("train/loss", loss)
        return loss

    def measure(self, split: str, frames: Tensor, positions: Tensor, photons: Tensor) -> None:
        """Error and bound are root mean squares on an axis. An emitter that is missed counts as a pixel away."""
        places, found = self.find(frames)
        squares = (found[:, None] - positions[places]).square().sum(-1)  # (found, emitters)
        nearest = torch.ones_like(photons).scatter_reduce(0, places[:, None].expand(-1, 4), squares, "amin")
        lit = photons > 0
        errors, bounds, hits = nearest[lit] / 2, cramer_rao(positions[lit], photons[lit]).mean(1), nearest[lit] < 1
        self.log_dict({f"{split}/error": errors.mean().sqrt(), f"{split}/bound": bounds.mean().sqrt()})
        self.log(f"{split}/jaccard", hits.sum() / (len(hits) + len(found) - hits.sum()))
        self.shown = frames[0].cpu(), found[places == 0].cpu(), torch.stack([photons[lit], errors, bounds], 1).cpu()

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.measure("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.measure("test", *batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.frames, seed=0), self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.frames // 32, seed=1), batch_size=self.frames)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.frames // 8, seed=2), batch_size=self.frames)

    def figure(self) -> Figure:
        frame, found, rows = self.shown
        figure = Figure(figsize=(8, 3), layout="constrained")
        left, right = figure.subplots(1, 2)
        figure.colorbar(left.imshow(frame.numpy(), cmap="gray"), label="photons")
        left.plot(found[:, 1], found[:, 0], "r+")
        left.set(title="A test frame and its detections", xlabel="x (pixels)", ylabel="y (pixels)")
        bins = torch.stack([group.mean(0) for group in rows[rows[:, 0].argsort()].chunk(8)])
        right.plot(bins[:, 0], bins[:, 1].sqrt(), "o", label="network")
        right.plot(bins[:, 0], bins[:, 2].sqrt(), label="Cramér-Rao bound")
        right.set(xlabel="photons of the emitter", ylabel="RMS error (pixels)", ylim=(0, None))
        right.legend()
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "emitters.png"))
