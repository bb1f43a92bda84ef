"""The VQ-VAE (van den Oord et al. 2017): an image becomes a grid of ids, and back."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Splits, Table, Task, Totals, fingerprint
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.files.folders import files_at, name_unused
from lehr.tasks.image import autoencoder, inputs, outputs, patches, quality
from lehr.tasks.image.quantizers import Codebook, FiniteScalars, MovingAverageCodebook, Quantized, Quantizer
from lehr.tasks.image.reading import SUFFIXES
from lehr.tasks.image.store import Batch, Images, ImageSet


def psnr(mean_squared_error: float) -> float:
    """The peak signal-to-noise ratio in decibels, for pixels from 0 to 1."""
    return -10 * math.log10(max(mean_squared_error, 1e-10))


class _JudgedBatch(NamedTuple):
    """A batch whose first `len(labels)` images the judge is to see."""

    images: Tensor
    clean: Tensor
    labels: Tensor


@dataclass(frozen=True)
class _JudgedSet:
    """A split whose first `count` images the judge is to see."""

    originals: ImageSet
    count: int

    def __len__(self) -> int:
        return len(self.originals)

    def __getitem__(self, indices: Tensor) -> _JudgedBatch:
        batch = self.originals[indices]
        return _JudgedBatch(batch.images, batch.clean, batch.labels[indices < self.count])


class VQVAE(Task):
    """An autoencoder that turns an image into a grid of discrete codes, and back (van den Oord et al. 2017).

    Its loss is the mean squared error, plus the codebook's loss, plus the weighted commitment loss.

    Args:
        data: what is known of the images.
        codebook_size: how many different codes there are.
        quantizer: "ema" for a codebook of moving averages, "gradient" for one that its own loss trains, or "fsq" for
            finite scalars (Mentzer et al. 2024).
        code_dim: the length of a codebook vector. "fsq" sets its own.
        downsample: pixels along the side of a code. It must divide the images' size.
        width: the channels of the encoder and the decoder.
        blocks: how many residual blocks each of them has.
        commitment_weight: of the loss that holds the encoder to its codes. It can follow a schedule.
        decay: of the moving averages.
        revive_below: with "ema", a code that gets less than this of an even share is moved to a current vector.
        judge: the network in whose features reconstructions are measured: a name on the Hugging Face hub, such as
            `facebook/dinov2-small`, a folder, or a run of the image classifier.
        val_samples: the most images that are judged in each validation.
        test_samples: the most that are judged in the test.
    """

    info_type = Images
    needs_whole_weights = True
    schedulable = ("commitment_weight",)
    metric_names = ("psnr", "codebook_usage", "perplexity", *quality.METRICS)
    metric_modes = quality.MODES
    joined_totals = quality.JOINED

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
        decay: BelowOne = 0.95,
        revive_below: Annotated[float, Field(ge=0, le=0.5)] = 0.1,
        judge: str | None = None,
        val_samples: NonNegativeInt = 0,
        test_samples: NonNegativeInt = 1000,
    ) -> None:
        super().__init__()
        if data.size % downsample:
            key = "patch_size" if data.is_patched else "size"
            raise InputError(f"data.{key}={data.size} must be a multiple of the VQ-VAE's downsample, {downsample}.")
        if val_samples and not judge:
            raise InputError("model.val_samples would do nothing without model.judge.")
        self.judge = quality.Judge(judge, data, val_samples, test_samples)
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

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return quality.settled(arguments)

    def initialise(self) -> None:
        self.judge.check()

    def prepare(self, data: Splits) -> Splits:
        if not self.judge.name:
            return data
        val, test = (_JudgedSet(*each) for each in self.judge.chosen(data))
        return replace(data, val=val, test=test)

    def require_fit(self, trained_on: Images) -> None:
        if trained_on.is_patched and not (self.images.is_patched and self.images.size == trained_on.size):
            raise InputError(f"the first stage was trained on patches. Set data.patch_size={trained_on.size}.")
        then, now = (f"{images.channels} × {images.size} × {images.size}" for images in (trained_on, self.images))
        if then != now:
            raise InputError(
                f"the first stage does not fit these images: it was trained on {then}, and they are {now}.\n"
                f"Set data.{'patch_' * self.images.is_patched}size={trained_on.size}, "
                f"and for your own files data.channels={trained_on.channels}."
            )

    def fingerprint(self) -> str:
        """Give a hash of the settings and weights, which changes whenever the meaning of the codes does."""
        return fingerprint(self.settings, *(weight.cpu() for weight in self.state_dict().values()))

    def encode(self, images: Tensor) -> Tensor:
        """Give the (batch, side²) codes, row by row, of (batch, channels, size, size) images from 0 to 1."""
        return self._quantize(images).codes.view(len(images), -1)

    def decode(self, codes: Tensor) -> Tensor:
        """Give the (batch, channels, size, size) images, with pixels from 0 to 1, of (batch, side²) codes."""
        return self._paint(self.quantizer.look_up(codes)).clamp(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct (batch, channels, size, size) images with pixels from 0 to 1."""
        return self._paint(self._quantize(images).vectors).clamp(0, 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        quantized = self._quantize(batch.images)
        error = torch.nn.functional.mse_loss(self._paint(quantized.vectors), batch.clean)
        loss = error + quantized.codebook_loss + self.commitment_weight * quantized.commitment_loss
        return {"loss": loss, "reconstruction": error, "commitment": quantized.commitment_loss}

    def tally(self, batch: Batch | _JudgedBatch) -> Totals:
        codes = self.encode(batch.images)
        decoded = self.decode(codes)
        totals = {
            "squared_error": (decoded - batch.clean).square().cpu().sum(dtype=torch.float64),
            "pixels": torch.tensor(batch.images.numel()),
            "uses": codes.flatten().bincount(minlength=self.codebook_size),
        }
        if not isinstance(batch, _JudgedBatch) or not (judged := len(batch.labels)):
            return totals
        labels = batch.labels if self.images.classes and batch.labels.min() >= 0 else None
        return self.judge.tally(batch.clean[:judged], decoded[:judged], labels) | totals

    def metrics(self, totals: Totals) -> dict[str, float]:
        return {
            "psnr": psnr(float(totals["squared_error"] / totals["pixels"])),
            "codebook_usage": float((totals["uses"] > 0).double().mean()),
            "perplexity": float(torch.special.entr(totals["uses"] / totals["uses"].sum()).sum().exp()),
        } | self.judge.metrics(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        images = data.test[torch.arange(min(12, len(data.test)))].images
        pairs = torch.cat([images, self.decode(self.encode(images))])
        return {"reconstructions": outputs.grid(pairs, len(images), ["original", "decoded"])} | self.judge.media(totals)

    def predict(self, input: Path, out: Path | None = None, codes: bool = False) -> Prediction:
        """Reconstruct an image, or each image in a folder.

        Args:
            input: the image or the folder.
            out: a picture that shows each beside its reconstruction, or a folder for the reconstructions alone.
            codes: whether to print their codes.
        """
        name_unused(input, paths := files_at(input, SUFFIXES, "input"))
        inputs.require_other(out, paths)
        names = [path.relative_to(input) if input.is_dir() else Path(path.name) for path in paths]
        if len({name.with_suffix("") for name in names}) == len(names):
            names = [name.with_suffix("") for name in names]
        rows, pairs, folder = [], [], out if out and outputs.is_folder(out) else None
        for path, name in zip(paths, names, strict=True):
            image = inputs.read_whole(path, self.images)
            found = [self.encode(part) for part in outputs.in_batches(patches.cut(image, self.images.size))]
            decoded = patches.joined(torch.cat(list(map(self.decode, found))), *image.shape[1:])
            error = float((decoded - image).square().mean())
            rows.append((str(path), psnr(error), torch.cat(found).flatten().tolist()))
            if folder:
                outputs.save_image(decoded, folder / f"{name}.png")
            elif out:
                pairs += [image, decoded]
                if image.shape != pairs[0].shape:
                    raise InputError(f"images of several sizes do not go into one picture. Name a folder, not {out}.")
        if out and pairs:
            outputs.save_grid(torch.stack(pairs), 2 * math.isqrt(len(paths)), out)
        title, table = f"Reconstructions{f', in {out}' if out else ''}", Table(("file", "psnr", "codes"), rows)
        return Prediction(title, table) if codes else outputs.briefly(title, table, is_written=False)

    def prediction_example(self) -> list[str]:
        return ["input=YOUR_IMAGE.png", "out=decoded.png"]

    def export(self, folder: Path) -> None:
        """Write the weights as `model.safetensors`, and the sizes as `config.json`."""
        outputs.export(self, self.settings, folder)

    def _quantize(self, images: Tensor) -> Quantized:
        vectors = self.encoder((2 * images - 1).contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
        with torch.autocast(images.device.type, enabled=False):
            return self.quantizer(vectors.flatten(0, 2).float())

    def _paint(self, vectors: Tensor) -> Tensor:
        """The decoder's images for quantized vectors, not yet clamped."""
        grid = vectors.reshape(-1, self.side, self.side, self.quantizer.dim).permute(0, 3, 1, 2)
        return self.decoder(grid).float() + 0.5
