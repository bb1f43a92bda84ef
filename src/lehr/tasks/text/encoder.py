"""The BERT encoder, with the head whose output weights are its word embeddings."""

import math

import torch
from pytorch_lightning.utilities import move_data_to_device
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
            ids, segments, selected: (batch, length). Given on the CPU, they cost a GPU's host no wait.
            visible: see `Block`.
        """
        wanted = selected.flatten().nonzero()[:, 0]
        ids, segments, wanted = move_data_to_device((ids, segments, wanted), self.words.weight.device)
        states = self.words(ids) + self.positions.weight[: ids.shape[1]] + self.segments(segments)
        states = self.dropout(self.input_norm(states))
        for block in self.blocks:
            states = block(states, visible, wanted=wanted if block is self.blocks[-1] else None)
        return self.head_norm(nn.functional.gelu(self.head(states)))

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.words.weight, self.output_bias)


def visibility(documents: Tensor, across_documents: bool, device: torch.device) -> Tensor | None:
    """`Block`'s mask on `device`, from `Batch.documents`. It is None if nothing is hidden, which is faster."""
    if (documents > 0 if across_documents else documents == documents[:, :1]).all():
        return None
    keys = move_data_to_device(documents, device)[:, None, None]
    return keys > 0 if across_documents else keys == keys.mT


def sinusoids(positions: int, width: int) -> Tensor:
    """(positions, width) with a mean square of 1. Nearby positions are alike, which attention needs long to learn."""
    frequencies = torch.exp(-math.log(200) * (torch.arange(width) // 2 * 2) / width)
    return math.sqrt(2) * torch.sin(
        torch.arange(positions)[:, None] * frequencies + torch.arange(width) % 2 * math.pi / 2
    )
