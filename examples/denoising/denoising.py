"""Streaming denoising: a recurrent network masks a short-time Fourier transform, and overlap-add gives the sound back.

The mask is causal, as in RNNoise (Valin 2018), so sound can be fed a chunk at a time. The transform and its inverse
are weighted overlap-add (Crochiere 1980). The sounds are simulated notes in coloured noise, at 8 kHz.

lehr train --config-dir examples/denoising model=denoising
"""

import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.data import DataLoader, TensorDataset

RATE, HOP, LENGTH = 8000, 64, 4096
State = tuple[Tensor, Tensor | None, Tensor]
"""What a stream carries: its last hop of input, the network's memory, and the half frame that awaits its overlap."""


def analyse(chunk: Tensor, past: Tensor, window: Tensor) -> Tensor:
    """(batch, frames, HOP + 1) spectra of half-overlapping frames, for (batch, frames · HOP) samples after `past`."""
    return torch.fft.rfft(torch.cat([past, chunk], 1).unfold(1, 2 * HOP, HOP) * window)


def synthesise(spectra: Tensor, tail: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
    """Overlap-add: the finished samples and the new tail. As w²[n] + w²[n + HOP] = 1, it undoes `analyse`."""
    heads, tails = (torch.fft.irfft(spectra) * window).chunk(2, dim=2)
    return (heads + torch.cat([tail[:, None], tails[:, :-1]], 1)).flatten(1), tails[:, -1]


def snr(estimate: Tensor, clean: Tensor) -> Tensor:
    """10 log₁₀(‖s‖² / ‖ŝ − s‖²) in decibels, averaged over (batch, samples) sounds."""
    return 10 * (clean.square().sum(1) / (estimate - clean).square().sum(1)).log10().mean()


def simulate(count: int, seed: int) -> TensorDataset:
    """Noisy and clean (count, LENGTH) sounds: a gliding, pulsing note of five harmonics, at −5 to 5 dB."""
    generator = torch.Generator().manual_seed(seed)
    pitch, glide, pulse, start, colour, level = torch.rand(6, count, 1, generator=generator)
    time = torch.arange(LENGTH) / RATE
    phase = math.tau * (200 + 300 * pitch) * (time + (glide - 0.5) * time**2)
    envelope = torch.sin(math.tau * ((3 + 3 * pulse) * time + start)).relu()
    clean = envelope * torch.stack([torch.sin(k * phase) / k for k in range(1, 6)]).sum(0)
    white = torch.randn(count, LENGTH + 1, generator=generator)
    noise = white[:, 1:] + (2 * colour - 1) * white[:, :-1]
    noise *= clean.std(1, keepdim=True) / noise.std(1, keepdim=True) * 10 ** ((level - 0.5) / 2)
    return TensorDataset(clean + noise, clean)


class Denoiser(LightningModule):
    window: Tensor

    def __init__(self, width: int = 96, lr: float = 0.005, sounds: int = 2048, batch_size: int = 16) -> None:
        super().__init__()
        self.lr, self.sounds, self.batch_size = lr, sounds, batch_size
        self.memory, self.gains = nn.GRU(HOP + 1, width, batch_first=True), nn.Linear(width, HOP + 1)
        self.register_buffer("window", torch.hann_window(2 * HOP).sqrt())

    def forward(self, chunk: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The denoised (batch, samples) chunk, HOP samples late, and the state to pass with the next chunk."""
        if chunk.shape[1] == 0 or chunk.shape[1] % HOP:
            raise ValueError(f"a chunk must have a positive multiple of {HOP} samples, and this has {chunk.shape[1]}.")
        silence = chunk.new_zeros(len(chunk), HOP)
        past, hidden, tail = state or (silence, None, silence)
        spectra = analyse(chunk, past, self.window)
        memories, hidden = self.memory(spectra.abs().log1p() - 1, hidden)
        mask = self.gains(memories).float().sigmoid()
        output, tail = synthesise(mask * spectra, tail, self.window)
        return output, (chunk[:, -HOP:].clone(), hidden, tail)  # a copy, since a recorder may reuse its buffer

    def denoise(self, sound: Tensor, chunk_size: int | None = None) -> Tensor:
        """Whole sounds, fed at once or in chunks, with the delay taken out."""
        padded, outputs, state = pad(sound, (0, HOP + -sound.shape[1] % HOP)), [], None
        for chunk in padded.split(chunk_size or padded.shape[1], dim=1):
            output, state = self(chunk, state)
            outputs.append(output)
        return torch.cat(outputs, 1)[:, HOP : HOP + sound.shape[1]]

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = -snr(self.denoise(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val/snr", snr(self.denoise(batch[0]), batch[1]))

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        noisy, clean = batch
        streamed = self.denoise(noisy, chunk_size=HOP)
        self.log_dict({"test/snr": snr(streamed, clean), "test/noisy_snr": snr(noisy, clean)})
        self.log("test/streaming_error", (streamed - self.denoise(noisy)).abs().max(), reduce_fx="max")
        self.shown = {"Noisy": noisy[:1], "Streamed output": streamed[:1], "Clean": clean[:1]}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.sounds, seed=0), self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.sounds // 8, seed=1), batch_size=256)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(simulate(self.sounds // 8, seed=2), batch_size=256)

    def figure(self) -> Figure:
        """Spectrograms of a test sound."""
        figure = Figure(figsize=(8, 3), layout="constrained")
        for axis, (title, sound) in zip(figure.subplots(1, 3), self.shown.items(), strict=True):
            decibels = 20 * analyse(sound[:, HOP:], sound[:, :HOP], self.window)[0].abs().clamp(min=0.1).log10().cpu()
            scales = {"extent": (0, LENGTH / RATE, 0, RATE / 2000), "vmin": -10, "vmax": 30}
            image = axis.imshow(decibels.T.numpy(), origin="lower", aspect="auto", interpolation="none", **scales)
            axis.set(title=title, xlabel="time (s)", ylabel="frequency (kHz)")
        figure.colorbar(image, label="level (dB)")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "denoising.png"))
