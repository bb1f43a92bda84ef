"""The BERT encoder, with the head whose output weights are its word embeddings."""

import math

import torch
from torch import Tensor, nn

from lehr.nn.transformer import Block, initialise_weights


class Encoder(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        layers: int,
        width: int,
        heads: int,
        inner_width: int,
        positions: int,
        dropout: float,
        norm_eps: float,
    ) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(positions, width)
        self.segments = nn.Embedding(2, width)
        self.input_norm, self.dropout = nn.LayerNorm(width, norm_eps), nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, inner_width, dropout, False, norm_eps) for _ in range(layers))
        self.head, self.head_norm = nn.Linear(width, width), nn.LayerNorm(width, norm_eps)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size))
        initialise_weights(self)

    def forward(self, ids: Tensor, segments: Tensor, visible: Tensor | None, selected: Tensor) -> Tensor:
        """(selected, width) features, from which `logits` predicts. The last block runs at those positions alone.

        Args:
            ids, segments, selected: (batch, length).
            visible: see `Block`.
        """
        states = self.words(ids) + self.positions.weight[: ids.shape[1]] + self.segments(segments)
        states = self.dropout(self.input_norm(states))
        wanted = selected.flatten().nonzero()[:, 0]
        for block in self.blocks:
            states = block(states, visible, wanted=wanted if block is self.blocks[-1] else None)
        return self.head_norm(nn.functional.gelu(self.head(states)))

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.words.weight, self.output_bias)


def sinusoids(positions: int, width: int) -> Tensor:
    """(positions, width) with a mean square of 1. Nearby positions are alike, which attention needs long to learn."""
    frequencies = torch.exp(-math.log(200) * (torch.arange(width) // 2 * 2) / width)
    return math.sqrt(2) * torch.sin(
        torch.arange(positions)[:, None] * frequencies + torch.arange(width) % 2 * math.pi / 2
    )
