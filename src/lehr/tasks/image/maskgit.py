"""MaskGIT (Chang et al. 2022): a transformer that restores masked codes, and so draws an image in a few passes."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from lehr.core import Prediction, streams
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.nn.transformer import initialise_weights
from lehr.tasks.image import conditions, filling, inputs
from lehr.tasks.image.codes import CodeBatch, PixelBatch, as_codes
from lehr.tasks.image.second_stage import SAMPLES_AT_ONCE, SecondStage
from lehr.tasks.image.store import Images
from lehr.tasks.image.unmasking import MaskedPrior, Unmasking, grid_positions, random_masks, unmask
from lehr.tasks.image.vqvae import VQVAE


class MaskGIT(SecondStage):
    """A transformer that restores masked codes, and so draws or fills an image in a few passes (Chang et al. 2022).

    Args:
        data: what is known of the images.
        first_stage: the trained `VQVAE` or `VQGAN` whose codes it learns. It is frozen.
        dropout: the rate of dropout in the blocks.
        mask_rate: the mean share of codes that training masks. It can follow a schedule.
        passes: how many passes draw an image.
        noise: the scale of the Gumbel noise on the confidence by which a pass keeps codes. More gives more varied
            images.
        guidance: classifier-free guidance: 1 is none, and more follows the condition more closely. It can follow a
            schedule.
        **shared: `layers`, `width`, `heads`, `condition`, `condition_dropout`, `vector_length`, `test_samples`,
            `val_samples`, `judge`, `density`, `eval_density` and `known_side`; see `SecondStage`.
    """

    schedulable = ("mask_rate", "guidance", "condition_dropout", "density")

    def __init__(
        self,
        data: Images,
        first_stage: VQVAE,
        dropout: BelowOne = 0.0,
        mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.64,
        passes: PositiveInt = 8,
        noise: NonNegativeFloat = 4.5,
        guidance: NonNegativeFloat = 1.0,
        **shared: Any,
    ) -> None:
        super().__init__(data, first_stage, **shared)
        if guidance != 1 and (self.kind == "none" or not self.condition_dropout):
            raise InputError("model.guidance needs a condition, and a model.condition_dropout above 0.")
        self.mask_rate, self.passes, self.noise, self.guidance = mask_rate, passes, noise, guidance
        sizes: list[Any] = [self.settings[name] for name in ("layers", "width", "heads")]
        layers, width, heads = sizes
        is_aligned = self.kind in conditions.ALIGNED_KINDS
        self.prior = MaskedPrior(self.codebook_size, self.code_count, is_aligned, layers, width, heads, dropout)
        initialise_weights(self.prefix)
        initialise_weights(self.prior)
        self.prior.positions.weight.data.copy_(0.04 * grid_positions(first_stage.side, width))

    def forward(self, codes: Tensor, condition: Tensor) -> Tensor:
        """Give (batch, codes, codebook) logits for (batch, codes) codes. A masked one has the id `codebook_size`."""
        return self.prior(self.prefix(condition), codes)

    def losses(self, batch: CodeBatch | PixelBatch) -> dict[str, Tensor]:
        batch = as_codes(batch, self.first_stage)
        # A power of a uniform draw has the mean `mask_rate`. At 2 / π it is close to the paper's cosine of one.
        shares = torch.rand(len(batch.codes), device=batch.codes.device) ** (1 / max(self.mask_rate, 1e-6) - 1)
        losses, masks = self._masked_losses(batch.codes, self.training_prefix(batch), shares)
        return {"loss": losses.sum() / masks.sum()}

    def summed_loss(self, codes: Tensor, condition: Tensor) -> Tensor:
        """Estimate the nats of coding these images in a random order, by masking any number of codes equally often."""
        losses, masks = self._masked_losses(codes, self.prefix(condition), torch.rand(len(codes), device=codes.device))
        return self.code_count * (losses.sum(1) / masks.sum(1)).sum()

    def sampling(self, to_show: bool = False) -> Unmasking:
        return Unmasking(guidance=self.guidance, passes=self.passes, noise=self.noise)

    def generate(self, condition: Tensor, how: Unmasking, given: Tensor | None = None) -> Tensor:
        """Draw (batch, codes) codes, one image for each condition.

        With `given`, only its masked codes are drawn. All its rows must have equally many.
        """
        count = self.code_count if given is None else int((given[0] == self.codebook_size).sum())
        if given is None:
            given = torch.full((len(condition), count), self.codebook_size, device=condition.device)
        return torch.cat([unmask(self.prior, *batch, count, how) for batch in self.sampling_batches(condition, given)])

    def predict(
        self,
        n: PositiveInt | None = None,
        out: Path | None = None,
        label: str | None = None,
        source: Path | None = None,
        known: Path | None = None,
        vector: list[float] | None = None,
        image: Path | None = None,
        mask: Path | None = None,
        temperature: NonNegativeFloat = 1.0,
        top_k: PositiveInt | None = None,
        top_p: Annotated[float, Field(gt=0, le=1)] = 1.0,
        guidance: NonNegativeFloat | None = None,
        passes: PositiveInt | None = None,
        noise: NonNegativeFloat | None = None,
        seed: NonNegativeInt = 0,
        codes: bool = False,
    ) -> Prediction:
        """Draw new images, or fill a region of one.

        Args:
            n: how many; by default 16, or 1 with `image`.
            out: a picture of them all, or a folder for a file of each.
            label: their class. Without it, a model with classes takes each in turn.
            source: the image that gives the condition, for those that are images or pixels.
            known: for a sparse condition, a mask that is white where the pixels of `source` are given.
            vector: the numbers of a vector condition.
            image: an image to fill a region of. Without `label`, it gets the class that best explains the rest of it.
            mask: white where `image` is to be filled.
            temperature: divides the logits. 0 is greedy.
            top_k: draws only from this many likeliest codes.
            top_p: draws only from the fewest codes that together are this likely.
            guidance: 1 is none, and more follows the condition more closely; by default the run's.
            passes: how many passes draw an image; by default the run's.
            noise: on the confidence by which a pass keeps codes; by default the run's.
            seed: the same one gives the same images.
            codes: whether to print their codes.
        """
        if (image is None) != (mask is None):
            raise InputError("image= and mask= go together: the mask is white where the image is to be filled.")
        asked: dict[str, Any] = {"guidance": guidance, "passes": passes, "noise": noise}
        how = replace(self.sampling(), **{key: value for key, value in asked.items() if value is not None})
        how = replace(how, temperature=temperature, top_k=top_k, top_p=top_p)
        streams.reseed(seed, "samples")
        condition = self.asked_condition(n or (1 if image else 16), label, source, known, vector, out)
        if image is None or mask is None:
            return self.answer(condition, how, out, codes, lambda wanted: (self.generate(wanted, how), None))
        inputs.require_other(out, [image])
        pixels, hole = inputs.read_whole(image, self.images)[None], inputs.read_mask(mask, image, self.images, out)
        if self.kind in conditions.ALIGNED_KINDS and pixels.shape[2:] != (self.images.size,) * 2:
            raise InputError(f"source= is one patch, so {image} must be one too.")
        if self.kind == "class" and label is None:
            window, part = next(filling.windows(hole, self.images.size))
            around = filling.masked_codes(self.first_stage, pixels[window], part)
            condition = self._likeliest_class(around).expand_as(condition)

        def fill(wanted: Tensor) -> tuple[Tensor, Tensor]:
            copies = pixels.expand(len(wanted), -1, -1, -1)
            return filling.filled(self.first_stage, copies, hole, lambda given: self.generate(wanted, how, given))

        return self.answer(condition, how, out, codes, fill, max(1, min(SAMPLES_AT_ONCE, 2**24 // pixels.numel())))

    def _likeliest_class(self, given: Tensor) -> Tensor:
        """The class under which those of (1, codes) codes that are not masked best predict each other."""
        trials, classes = 8, torch.arange(len(self.images.classes))
        masks = (torch.rand(trials, self.code_count) < 0.75) & (given != self.codebook_size)
        trial, targets = given.masked_fill(masks, self.codebook_size), given.where(masks, -100).flatten()
        losses = [
            cross_entropy(self(trial, each.expand(trials)).flatten(0, 1), targets, reduction="sum") for each in classes
        ]
        return torch.stack(losses).argmin()

    def _masked_losses(self, codes: Tensor, prefix: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, codes) losses, which are 0 where nothing was masked, and the masks."""
        masks = random_masks((shares * self.code_count).ceil().clamp(min=1), self.code_count)
        logits = self.prior(prefix, codes.masked_fill(masks, self.codebook_size))
        return cross_entropy(logits.flatten(0, 1), codes.flatten(), reduction="none").view_as(codes) * masks, masks
