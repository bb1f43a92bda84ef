"""A diffractive optical network (Lin et al. 2018): light passes through learnt phase masks and falls on ten detectors.

An image sets the amplitude of a plane wave, and the brightest detector names its class. Lengths are in wavelengths.

lehr train --config-dir examples/optical model=optical
"""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

SIDE = 32


def propagate(field: Tensor, distance: float, pitch: float = 1.0) -> Tensor:
    """The angular spectrum method: U(z) = F⁻¹[F[U(0)] · exp(2πi z √(1 − fx² − fy²))].

    Where the root is imaginary, the wave is evanescent and dies away.

    Args:
        field: (…, height, width) complex amplitudes, `pitch` apart, on a plane that wraps around at its edges.
    """
    fy, fx = (torch.fft.fftfreq(size, pitch, device=field.device) for size in field.shape[-2:])
    fz = (1 - fy[:, None] ** 2 - fx**2).to(field.dtype).sqrt()
    return torch.fft.ifft2(torch.fft.fft2(field) * torch.exp(2j * math.pi * distance * fz))


def diffract(images: Tensor, phases: Tensor, distance: float) -> Tensor:
    """The intensity |U|² on a screen behind the masks, each of which multiplies U by exp(iφ).

    Args:
        images: (batch, side, side) amplitudes.
        phases: (layers, side, side) angles φ.
        distance: from each plane to the next. Beyond about 1.4 sides, light wraps around the margin.
    """
    side = images.shape[-1]

    def cross_gap(field: Tensor) -> Tensor:  # what lands in the margin misses the next plane, and is lost
        return propagate(pad(field, (0, side, 0, side)), distance)[:, :side, :side]

    field = cross_gap(images.to(torch.complex64))
    for phase in phases:
        field = cross_gap(field * torch.exp(1j * phase))
    return field.real**2 + field.imag**2


def detector_squares() -> Tensor:
    """(10, SIDE, SIDE) indicators of squares of 4 × 4 pixels, in rows of three, four and three."""
    corners = [(top, left) for top in (6, 22) for left in (6, 14, 22)] + [(14, left) for left in (5, 11, 17, 23)]
    squares = torch.zeros(10, SIDE, SIDE)
    for square, (top, left) in zip(squares, sorted(corners), strict=True):
        square[top : top + 4, left : left + 4] = 1
    return squares


class OpticalNetwork(LightningModule):
    detectors: Tensor

    def __init__(self, layers: int = 5, distance: float = 20.0, contrast: float = 30.0, lr: float = 0.1) -> None:
        super().__init__()
        self.distance, self.contrast, self.lr = distance, contrast, lr
        self.phases = nn.Parameter(torch.zeros(layers, SIDE, SIDE))
        self.register_buffer("detectors", detector_squares())

    def screen(self, images: Tensor, phases: Tensor) -> Tensor:
        """(batch, SIDE, SIDE) intensities for (batch, 1, 28, 28) images."""
        return diffract(pad(images[:, 0], (2, 2, 2, 2)), phases, self.distance)

    def forward(self, images: Tensor, phases: Tensor | None = None) -> Tensor:
        """(batch, 10): each detector's share of the detected light."""
        screen = self.screen(images, self.phases if phases is None else phases)
        return nn.functional.normalize((screen[:, None] * self.detectors).sum((2, 3)), p=1)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        images, labels = batch[:2]
        loss = cross_entropy(self.contrast * self(images), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        images, labels = batch[:2]
        self.log("val/accuracy", (self(images).argmax(1) == labels).float().mean())

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        images, labels = batch[:2]
        for name, phases in {"accuracy": self.phases, "flat_mask_accuracy": torch.zeros_like(self.phases)}.items():
            self.log(f"test/{name}", (self(images, phases).argmax(1) == labels).float().mean())
        if batch_idx == 0:
            self.shown = images[:1], int(labels[0])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    @torch.no_grad()
    def figure(self) -> Figure:
        """The first test image, a mask that its light meets, and the screen."""
        image, label = self.shown
        figure = Figure(figsize=(8, 3), layout="constrained")
        axes = figure.subplots(1, 3)
        axes[0].imshow(image[0, 0].cpu().numpy(), cmap="gray")
        mask = axes[1].imshow(self.phases[-1].cpu().numpy() % math.tau, cmap="twilight", vmin=0, vmax=math.tau)
        figure.colorbar(mask, label="phase (radians)", shrink=0.7)
        axes[2].imshow(self.screen(image, self.phases)[0].cpu().numpy(), cmap="inferno")
        for place, square in enumerate(self.detectors.cpu().numpy()):
            axes[2].contour(square, [0.5], colors="lime" if place == label else "white", linewidths=1)
        for axis, title in zip(axes, ("Input", "Last mask", "Screen (class in green)"), strict=True):
            axis.set(title=title, xlabel="x (wavelengths)", ylabel="y (wavelengths)")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "optical.png"))
