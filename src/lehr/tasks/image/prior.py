"""The causal transformer over an image's codes."""

import torch
from torch import Tensor, nn

from lehr.nn.transformer import Block, KeyValueCache


def corrupt_codes(codes: Tensor, pkeep: float, codebook_size: int) -> Tensor:
    """Each code stays with probability `pkeep`, or becomes a uniform draw (Esser et al. 2021).

    A sampler conditions on its own imperfect output, which clean training inputs never prepare it for.
    """
    replaced = torch.rand(codes.shape, device=codes.device) >= pkeep
    return torch.where(replaced, torch.randint_like(codes, codebook_size), codes)


class Prior(nn.Module):
    def __init__(self, codebook_size: int, positions: int, layers: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.codes, self.positions = nn.Embedding(codebook_size, width), nn.Embedding(positions, width)
        self.blocks = nn.ModuleList(Block(width, heads, 4 * width, dropout, norm_first=True) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, codebook_size)

    def forward(self, prefix: Tensor, codes: Tensor, caches: list[KeyValueCache] | None = None) -> Tensor:
        """(batch, n + 1, codebook): place i holds the logits of code i, given the prefix and the codes before i.

        Args:
            prefix: (batch, length, width).
            codes: (batch, n).
            caches: empty ones, to be filled for `next_logits`.
        """
        states = self._states(torch.cat([prefix, self.codes(codes)], dim=1), caches)
        return self._logits(states[:, prefix.shape[1] - 1 :])

    def next_logits(self, codes: Tensor, caches: list[KeyValueCache]) -> Tensor:
        """(batch, codebook), after one more (batch,) code."""
        return self._logits(self._states(self.codes(codes[:, None]), caches)[:, 0])

    def new_caches(self) -> list[KeyValueCache]:
        return [KeyValueCache(self.positions.num_embeddings) for _ in self.blocks]

    def _states(self, inputs: Tensor, caches: list[KeyValueCache] | None) -> Tensor:
        start = caches[0].length if caches else 0
        states = inputs + self.positions.weight[start : start + inputs.shape[1]]
        for place, block in enumerate(self.blocks):
            states = block(states, causal=True, cache=caches[place] if caches else None)
        return states

    def _logits(self, states: Tensor) -> Tensor:
        return self.head(self.norm(states)).float()
