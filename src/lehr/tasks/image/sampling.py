"""Drawing codes from the prior one at a time, with a key-value cache."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lehr.tasks.image.prior import Prior


@dataclass(frozen=True)
class Sampling:
    """How codes are drawn. Temperature 0 is greedy.

    Guidance g gives the logits blank + g · (conditional − blank) (Ho and Salimans 2022).
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    guidance: float = 1.0
    beams: int = 1

    def guided(self, logits: Tensor) -> Tensor:
        """With guidance, the first half of the rows has the condition, and the second the blank."""
        if self.guidance == 1:
            return logits
        conditional, unconditional = logits.chunk(2)
        return unconditional.lerp(conditional, self.guidance)

    def probabilities(self, logits: Tensor) -> Tensor:
        """After temperature, then top-k, then top-p: the fewest codes that together reach `top_p`."""
        if self.temperature != 1:
            logits = (logits - logits.amax(1, keepdim=True)) / max(self.temperature, 1e-30)
        if self.top_k is not None and self.top_k < logits.shape[1]:
            logits = torch.full_like(logits, -torch.inf).scatter(1, *reversed(logits.topk(self.top_k)))
        chances = logits.softmax(1)
        if self.top_p < 1:
            ordered, order = chances.sort(descending=True, stable=True)
            chances = chances.scatter(1, order, ordered * (ordered.cumsum(1) - ordered < self.top_p))
            chances = chances / chances.sum(1, keepdim=True)
        return chances

    def draw(self, logits: Tensor) -> Tensor:
        if self.temperature == 0:
            return logits.argmax(1)
        # One uniform number a row; torch.multinomial draws one for every code.
        cumulative = self.probabilities(logits).cumsum(1)
        return torch.searchsorted(cumulative, (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:])[:, 0]


@torch.no_grad()
def sample(prior: Prior, prefix: Tensor, blank: Tensor, given: Tensor, length: int, how: Sampling) -> Tensor:
    """(batch, length) codes that begin with the (batch, n) `given` ones. `blank` is the prefix of no condition."""
    count, copies = len(given), 1 if how.guidance == 1 else 2
    codes = given.repeat_interleave(how.beams, 0)
    prefixes = torch.cat([prefix, blank][:copies]).repeat_interleave(how.beams, 0)
    scores = prefix.new_full((count, how.beams), -torch.inf)
    scores[:, 0] = 0  # the beams start alike, so only one of them may branch
    caches = prior.new_caches()
    for place in range(given.shape[1], length):
        if place == given.shape[1]:
            logits = prior(prefixes, codes.repeat(copies, 1), caches)[:, -1]
        else:
            logits = prior.next_logits(codes[:, -1].repeat(copies), caches)
        logits = how.guided(logits)
        if how.beams == 1:
            chosen = how.draw(logits)
        else:
            scores, best = (scores.view(-1, 1) + logits.log_softmax(1)).view(count, -1).topk(how.beams)
            rows = (best // logits.shape[1] + how.beams * torch.arange(count, device=best.device)[:, None]).flatten()
            codes, chosen = codes[rows], best.flatten() % logits.shape[1]
            for cache in caches:
                cache.reorder(torch.cat([rows, rows + len(rows)][:copies]))
        codes = torch.cat([codes, chosen[:, None]], dim=1)
    return codes[:: how.beams]
