"""The bidirectional transformer over an image's codes, and drawing them all in a few passes (Chang et al. 2022)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lehr.nn.transformer import Block
from lehr.tasks.image.sampling import Sampling


class MaskedPrior(nn.Module):
    """A masked code has the id `codebook_size`. A condition that `is_aligned` is added to the codes, place by place."""

    def __init__(
        self, codebook_size: int, code_count: int, is_aligned: bool, layers: int, width: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.mask_id, self.is_aligned = codebook_size, is_aligned
        self.codes, self.positions = nn.Embedding(codebook_size + 1, width), nn.Embedding(code_count, width)
        self.blocks = nn.ModuleList(Block(width, heads, 4 * width, dropout, norm_first=True) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, codebook_size)

    def forward(self, prefix: Tensor, codes: Tensor, places: Tensor | None = None) -> Tensor:
        """(batch, n, codebook) logits at the (batch, n) `places` of the (batch, codes) codes; by default at all."""
        states = self.codes(codes) + self.positions.weight
        states = states + prefix if self.is_aligned else torch.cat([states, prefix], dim=1)
        places = torch.arange(codes.shape[1], device=codes.device).expand_as(codes) if places is None else places
        wanted = (places + states.shape[1] * torch.arange(len(codes), device=codes.device)[:, None]).flatten()
        for block in self.blocks:
            states = block(states, wanted=wanted if block is self.blocks[-1] else None)
        return self.head(self.norm(states)).float().unflatten(0, places.shape)


def grid_positions(side: int, width: int) -> Tensor:
    """(side², width) waves down and across, with a mean square of 1, by which neighbours are alike from the start."""
    columns = torch.arange(width)
    frequencies = math.pi / 2 * (1 / side) ** (columns // 4 * 4 / width)
    places = torch.cartesian_prod(torch.arange(side), torch.arange(side))[:, columns // 2 % 2]
    return math.sqrt(2) * torch.sin(places * frequencies + columns % 2 * math.pi / 2)


def random_masks(counts: Tensor, length: int) -> Tensor:
    """(batch, length), true at that many random places of each row."""
    return torch.rand(len(counts), length, device=counts.device).argsort(1) < counts[:, None]


def left_masked(count: int, passes: int) -> list[int]:
    """How many of `count` codes are still masked after each pass. It falls as a cosine, by one at least."""
    left = [count]
    while left[-1]:
        left.append(max(0, min(left[-1] - 1, math.floor(count * math.cos(math.pi / 2 * len(left) / passes)))))
    return left[1:]


@dataclass(frozen=True)
class Unmasking(Sampling):
    """A pass keeps the codes whose log probability plus Gumbel noise is highest. The `noise` falls to 0 by the last."""

    passes: int = 8
    noise: float = 4.5


@torch.no_grad()
def unmask(prior: MaskedPrior, prefix: Tensor, blank: Tensor, codes: Tensor, count: int, how: Unmasking) -> Tensor:
    """Draw the masked ones of (batch, codes) codes, of which each row has `count`."""
    places = (codes != prior.mask_id).byte().argsort(dim=1, stable=True)[:, :count]
    prefixes = [prefix] if how.guidance == 1 else [prefix, blank]
    for number, left in enumerate(left_masked(count, how.passes), 1):
        logits = prior(torch.cat(prefixes), codes.repeat(len(prefixes), 1), places.repeat(len(prefixes), 1))
        logits = how.guided(logits)
        drawn = how.draw(logits.flatten(0, 1)).view_as(places)
        confidence = logits.log_softmax(2).gather(2, drawn[..., None])[..., 0]
        if how.temperature:
            gumbel = -(-torch.rand_like(confidence).clamp(min=1e-20).log()).log()
            confidence += how.noise * (1 - number / how.passes) * gumbel
        doubtful, sure = confidence.argsort(dim=1, stable=True).tensor_split([left], dim=1)
        codes, places = codes.scatter(1, places.gather(1, sure), drawn.gather(1, sure)), places.gather(1, doubtful)
    return codes
