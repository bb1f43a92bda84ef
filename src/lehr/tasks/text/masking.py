"""Choosing the tokens to predict, and hiding them (Devlin et al. 2019; spans as in Joshi et al. 2020).

Randomness comes in as `draws`: (DRAWS, batch, length) uniform numbers, fresh in training and fixed in evaluation.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lehr.tasks.text.blocks import Batch
from lehr.tasks.text.vocabulary import SpecialIds

DRAWS = 5


@dataclass(frozen=True)
class Masking:
    """Which tokens are to be predicted, and what stands in their place. `MaskedLanguageModel` explains the settings."""

    rate: float = 0.15
    mask_share: float = 0.8
    random_share: float = 0.1
    selection: Literal["token", "word", "span"] = "token"
    mean_span: float = 3.0
    second_segment_only: bool = False
    word_dropout: float = 0.0
    drop_to: Literal["unknown", "random"] = "unknown"

    def apply(self, batch: Batch, ordinary: Tensor, special: SpecialIds, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The ids that the model sees, and where it must predict the originals.

        Args:
            ordinary: (vocabulary,) false for special tokens, which are never selected or drawn.
        """
        for_choice, for_spans, for_action, for_token, for_dropout = draws
        is_text = ordinary[batch.ids]
        selected = self._select(batch, is_text, for_choice, for_spans)
        candidates = ordinary.nonzero()[:, 0]
        random_ids = candidates[(for_token.double() * len(candidates)).long()]
        seen = batch.ids.where(~selected | (for_action >= self.mask_share + self.random_share), random_ids)
        seen = seen.masked_fill(selected & (for_action < self.mask_share), special.mask)
        if self.word_dropout:
            dropped = is_text & ~selected & (_shared(for_dropout, batch.word_starts) < self.word_dropout)
            seen = seen.where(~dropped, random_ids if self.drop_to == "random" else special.unk)
        return seen, selected

    def without_context(
        self, seen: Tensor, targets: Tensor, log_frequencies: Tensor, ordinary: Tensor, special: SpecialIds
    ) -> tuple[Tensor, Tensor]:
        """The loss and guess of the best predictor that sees one position alone, by Bayes' rule on word frequencies.

        p(target | seen) ∝ p(target) · (kept · [target = seen] + random_share / vocabulary), or p(target) at a [MASK].
        """
        kept = max(0, 1 - self.mask_share - self.random_share) * (seen != special.mask)
        drawn = max(self.random_share, 1e-9) / ordinary.sum()
        prior, likeliest = log_frequencies.exp(), log_frequencies.argmax()
        posterior = prior[targets] * (kept * (seen == targets) + drawn) / (prior[seen] * kept + drawn)
        return -posterior.log(), seen.where(prior[seen] * (kept + drawn) > prior[likeliest] * drawn, likeliest)

    def _select(self, batch: Batch, is_text: Tensor, for_choice: Tensor, for_spans: Tensor) -> Tensor:
        """Text is parted into tokens, words or spans of a geometric number of words. Each is chosen at `rate`.

        A block in which none is gets the one that came closest, so that short texts are never wasted.
        """
        if self.selection == "word":
            for_choice = _shared(for_choice, batch.word_starts)
        elif self.selection == "span":
            follows_a_break = ~is_text.roll(1, 1) | (batch.documents != batch.documents.roll(1, 1))
            for_choice = _shared(for_choice, batch.word_starts & (follows_a_break | (for_spans < 1 / self.mean_span)))
        eligible = is_text & (batch.segments == 1) if self.second_segment_only else is_text
        for_choice = for_choice.where(eligible, 2)
        return eligible & ((for_choice < self.rate) | (for_choice == for_choice.amin(1, keepdim=True)))


def _shared(draws: Tensor, starts: Tensor) -> Tensor:
    """Each position gets the draw of its group's first position."""
    return draws.gather(1, torch.arange(draws.shape[1], device=draws.device).where(starts, 0).cummax(1).values)


def fixed_draws(numbers: Tensor, length: int) -> Tensor:
    """Draws that depend on each block's number and the position alone: SplitMix64 of a counter."""
    counters = (numbers.cpu().numpy()[:, None] * 2**20 + np.arange(length)) * DRAWS + np.arange(DRAWS)[:, None, None]
    bits = (counters.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return torch.from_numpy((bits >> 40).astype(np.float32) / 2**24).to(numbers.device)
