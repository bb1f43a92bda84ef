"""A causal transformer that learns a frozen VQ-VAE's codes, and samples them one by one (Esser et al. 2021)."""

from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from lehr.core import Prediction, Probability, streams
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.nn.transformer import initialise_weights
from lehr.tasks.image import conditions, inputs
from lehr.tasks.image.codes import CodeBatch, PixelBatch, as_codes
from lehr.tasks.image.prior import Prior, corrupt_codes
from lehr.tasks.image.sampling import Sampling, sample
from lehr.tasks.image.second_stage import SecondStage
from lehr.tasks.image.store import Images
from lehr.tasks.image.vqvae import VQVAE


class VQTransformer(SecondStage):
    """A causal transformer that generates an image's codes one by one (Esser et al. 2021).

    Args:
        data: what is known of the images.
        first_stage: the trained `VQVAE` or `VQGAN` whose codes it learns. It is frozen.
        layers: how many transformer blocks it has.
        width: the length of a position's state.
        heads: how many attention heads a block has. They must divide `width`.
        dropout: the rate of dropout in the blocks.
        pkeep: the share of input codes that training leaves as they are. The others become uniform draws. It can
            follow a schedule.
        condition: what a sample is conditioned on: "none", "class", "paired", "masked", "low_resolution", "vector" or
            "sparse". "auto" is "class" if the data has labels, and otherwise "none".
        condition_dropout: the share of training images that are shown without their condition, which guidance needs.
            It can follow a schedule.
        vector_length: how many embeddings a vector condition becomes.
        test_samples: the most samples that are drawn and judged in the test.
        **shared: `val_samples`, `judge`, `density`, `eval_density` and `known_side`; see `SecondStage`.
    """

    schedulable = ("pkeep", "condition_dropout", "density")

    def __init__(
        self,
        data: Images,
        first_stage: VQVAE,
        layers: PositiveInt = 4,
        width: PositiveInt = 128,
        heads: PositiveInt = 4,
        dropout: BelowOne = 0.0,
        pkeep: Probability = 0.9,
        condition: Literal["auto", conditions.Kind] = "auto",
        condition_dropout: Probability = 0.1,
        vector_length: PositiveInt = 2,
        test_samples: NonNegativeInt = 1000,
        **shared: Any,
    ) -> None:
        super().__init__(
            data, first_stage, layers, width, heads, condition, condition_dropout, vector_length, test_samples, **shared
        )
        self.pkeep = pkeep
        self.prior = Prior(self.codebook_size, self.prefix.length + self.code_count - 1, layers, width, heads, dropout)
        initialise_weights(self.prefix)
        initialise_weights(self.prior)

    def forward(self, codes: Tensor, condition: Tensor) -> Tensor:
        """Give (batch, codes, codebook) logits for each of the (batch, codes) codes, from those before it."""
        return self.prior(self.prefix(condition), codes[:, :-1])

    def losses(self, batch: CodeBatch | PixelBatch) -> dict[str, Tensor]:
        batch = as_codes(batch, self.first_stage)
        prefix = self.training_prefix(batch)
        logits = self.prior(prefix, corrupt_codes(batch.codes[:, :-1], self.pkeep, self.codebook_size))
        return {"loss": cross_entropy(logits.flatten(0, 1), batch.codes.flatten())}

    def summed_loss(self, codes: Tensor, condition: Tensor) -> Tensor:
        return cross_entropy(self(codes, condition).flatten(0, 1), codes.flatten(), reduction="sum")

    def generate(self, condition: Tensor, how: Sampling, given: Tensor | None = None) -> Tensor:
        """Draw (batch, codes) codes, one image for each condition, that begin with the (batch, n) `given` ones."""
        given = torch.zeros(len(condition), 0, dtype=torch.int64, device=condition.device) if given is None else given
        batches = self.sampling_batches(condition, given)
        return torch.cat([sample(self.prior, *batch, self.code_count, how) for batch in batches])

    def predict(
        self,
        n: PositiveInt = 16,
        out: Path | None = None,
        label: str | None = None,
        source: Path | None = None,
        vector: list[float] | None = None,
        complete: Path | None = None,
        keep: Probability = 0.5,
        temperature: NonNegativeFloat = 1.0,
        top_k: PositiveInt | None = None,
        top_p: Annotated[float, Field(gt=0, le=1)] = 1.0,
        guidance: NonNegativeFloat = 1.0,
        beams: Annotated[int, Field(ge=1, le=256)] = 1,
        seed: NonNegativeInt = 0,
        known: Path | None = None,
        codes: bool = False,
    ) -> Prediction:
        """Draw new images.

        Args:
            n: how many.
            out: a picture of them all, or a folder for a file of each.
            label: their class. Without it, a model with classes takes each in turn.
            source: the image that gives the condition, for those that are images or pixels.
            vector: the numbers of a vector condition.
            complete: an image whose top rows of codes they all begin with.
            keep: the share of its rows that is kept.
            temperature: divides the logits. 0 is greedy.
            top_k: draws only from this many likeliest codes.
            top_p: draws only from the fewest codes that together are this likely.
            guidance: 1 is none, and more follows the condition more closely.
            beams: more than 1 makes it a beam search, which draws nothing at random.
            seed: the same one gives the same images.
            known: for a sparse condition, a mask that is white where the pixels of `source` are given.
            codes: whether to print their codes.
        """
        if beams > 1 and (temperature, top_k, top_p) != (1, None, 1):
            raise InputError("beam search draws nothing at random, so temperature, top_k and top_p would do nothing.")
        streams.reseed(seed, "samples")
        condition = self.asked_condition(n, label, source, known, vector, out)
        given = torch.zeros(1, 0, dtype=torch.int64)
        if complete:
            whole = self.first_stage.encode(inputs.read_images([complete], self.images, not_to_be=out))
            given = whole[:, : round(keep * self.first_stage.side) * self.first_stage.side]
        how = Sampling(temperature, top_k, top_p, guidance, beams)
        return self.answer(
            condition, how, out, codes, lambda wanted: (self.generate(wanted, how, given.expand(len(wanted), -1)), None)
        )
