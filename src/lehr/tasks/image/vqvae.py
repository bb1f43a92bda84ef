"""The VQ-VAE (van den Oord et al. 2017): an image becomes a grid of ids, and back."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Splits, Table, Task, Totals, fingerprint
from lehr.errors import InputError
from lehr.files.folders import files_at, name_unused
from lehr.tasks.image import autoencoder, outputs
from lehr.tasks.image.quantizers import Codebook, FiniteScalars, MovingAverageCodebook, Quantized, Quantizer
from lehr.tasks.image.reading import SUFFIXES
from lehr.tasks.image.store import Batch, Images


def psnr(mean_squared_error: float) -> float:
    """In decibels, for pixels from 0 to 1."""
    return -10 * math.log10(max(mean_squared_error, 1e-10))


class VQVAE(Task):
    """conf/model/_vqvae.yaml explains the arguments."""

    info_type = Images
    needs_whole_weights = True
    schedulable = ("commitment_weight",)
    metric_names = ("psnr", "codebook_usage", "perplexity")

    def __init__(
        self,
        data: Images,
        codebook_size: Annotated[int, Field(ge=2)] = 256,
        quantizer: Literal["ema", "gradient", "fsq"] = "ema",
        code_dim: PositiveInt = 16,
        downsample: Literal[2, 4, 8, 16, 32] = 4,
        width: PositiveInt = 64,
        blocks: NonNegativeInt = 2,
        commitment_weight: NonNegativeFloat = 0.25,
        decay: Annotated[float, Field(ge=0, lt=1)] = 0.95,
        revive_below: Annotated[float, Field(ge=0, le=0.5)] = 0.1,
    ) -> None:
        super().__init__()
        if data.size % downsample:
            raise InputError(f"data.size={data.size} must be a multiple of the VQ-VAE's downsample, {downsample}.")
        self.images, self.codebook_size, self.side = data, codebook_size, data.size // downsample
        self.commitment_weight = commitment_weight
        self.quantizer: Quantizer
        if quantizer == "fsq":
            self.quantizer = FiniteScalars(codebook_size)
        elif quantizer == "ema":
            self.quantizer = MovingAverageCodebook(codebook_size, code_dim, decay, revive_below)
        else:
            self.quantizer = Codebook(codebook_size, code_dim)
        shape = (data.channels, width, downsample.bit_length() - 1, blocks, self.quantizer.dim)
        self.encoder, self.decoder = autoencoder.encoder(*shape), autoencoder.decoder(*shape)
        self.settings: dict[str, Any] = {"channels": data.channels, "size": data.size, "codebook_size": codebook_size}
        self.settings |= {"quantizer": quantizer, "code_dim": self.quantizer.dim, "downsample": downsample}
        self.settings |= {"width": width, "blocks": blocks}

    def require_fit(self, trained_on: Images) -> None:
        then, now = (f"{images.channels} × {images.size} × {images.size}" for images in (trained_on, self.images))
        if then != now:
            raise InputError(
                f"the first stage does not fit these images: it was trained on {then}, and they are {now}.\n"
                f"Set data.size={trained_on.size}, and for your own files data.channels={trained_on.channels}."
            )

    def fingerprint(self) -> str:
        """Changes whenever the meaning of its codes does."""
        return fingerprint(self.settings, *(weight.cpu() for weight in self.state_dict().values()))

    def encode(self, images: Tensor) -> Tensor:
        """(batch, side²) codes, row by row."""
        return self._quantize(images).codes.view(len(images), -1)

    def decode(self, codes: Tensor) -> Tensor:
        return self._paint(self.quantizer.look_up(codes)).clamp(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        """The reconstructions of (batch, channels, size, size) images, with pixels from 0 to 1."""
        return self._paint(self._quantize(images).vectors).clamp(0, 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        quantized = self._quantize(batch.images)
        error = torch.nn.functional.mse_loss(self._paint(quantized.vectors), batch.clean)
        loss = error + quantized.codebook_loss + self.commitment_weight * quantized.commitment_loss
        return {"loss": loss, "reconstruction": error, "commitment": quantized.commitment_loss}

    def tally(self, batch: Batch) -> Totals:
        codes = self.encode(batch.images)
        return {
            "squared_error": (self.decode(codes) - batch.clean).square().cpu().sum(dtype=torch.float64),
            "pixels": torch.tensor(batch.images.numel()),
            "uses": codes.flatten().bincount(minlength=self.codebook_size),
        }

    def metrics(self, totals: Totals) -> dict[str, float]:
        return {
            "psnr": psnr(float(totals["squared_error"] / totals["pixels"])),
            "codebook_usage": float((totals["uses"] > 0).double().mean()),
            "perplexity": float(torch.special.entr(totals["uses"] / totals["uses"].sum()).sum().exp()),
        }

    def media(self, totals: Totals, data: Splits) -> Media:
        images = data.test[torch.arange(min(12, len(data.test)))].images
        pairs = torch.cat([images, self.decode(self.encode(images))])
        return {"reconstructions": outputs.grid(pairs, len(images), ["original", "decoded"])}

    def predict(self, input: Path, out: Path | None = None) -> Prediction:
        """The codes of an image, or of a folder's. `out` shows each beside its reconstruction."""
        name_unused(input, paths := files_at(input, SUFFIXES, "input"))
        images = outputs.read_images(paths, self.images, not_to_be=out)
        codes = torch.cat([self.encode(part) for part in images.split(256)])
        decoded = torch.cat([self.decode(part) for part in codes.split(256)])
        if out:
            outputs.save_grid(torch.stack([images, decoded], 1).flatten(0, 1), 2 * math.isqrt(len(paths)), out)
        errors = (decoded - images).square().mean((1, 2, 3)).tolist()
        rows = list(zip(map(str, paths), map(psnr, errors), codes.tolist(), strict=True))
        return Prediction(f"Reconstructions{f', in {out}' if out else ''}", Table(("file", "psnr", "codes"), rows))

    def prediction_example(self) -> list[str]:
        return ["input=YOUR_IMAGE.png", "out=decoded.png"]

    def export(self, folder: Path) -> None:
        outputs.export(self, self.settings, folder)

    def _quantize(self, images: Tensor) -> Quantized:
        vectors = self.encoder((2 * images - 1).contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
        with torch.autocast(images.device.type, enabled=False):
            return self.quantizer(vectors.flatten(0, 2).float())

    def _paint(self, vectors: Tensor) -> Tensor:
        return (
            self.decoder(vectors.reshape(-1, self.side, self.side, self.quantizer.dim).permute(0, 3, 1, 2)).float()
            + 0.5
        )
