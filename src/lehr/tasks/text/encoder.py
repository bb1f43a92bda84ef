"""The encoder of BERT and its kin: a body, under the head that predicts words or the one that classifies."""

import math
from typing import Any, Literal

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn

from lehr.nn.transformer import Block, initialise_weights, rotary_angles
from lehr.tasks.text.architectures import BERT, ROTARY_BASE, Architecture
from lehr.tasks.text.texts import Texts
from lehr.tasks.text.vocabulary_loss import summed_loss

Pooling = Literal["first", "mean"]

MEAN_WEIGHT = 64.0
"""Pooling by the "mean" gives LayerNorm(MEAN_WEIGHT · mean + first token), so that it can be exported.

BERT's kin in transformers classify by the first token. One more block that attends evenly puts the mean there, but its
residual keeps that token's state too. The weight makes that part small, and is one that half precision can hold."""


class Body(nn.Module):
    """The embeddings and the blocks."""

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
        architecture: Architecture = BERT,
    ) -> None:
        super().__init__()
        self.architecture, self.most_tokens, self.head_width = architecture, positions, width // heads
        modern = architecture.is_modern
        self.words = nn.Embedding(vocab_size, width)
        if not modern:
            self.positions = nn.Embedding(positions, width)
        if architecture.segments:
            self.segments = nn.Embedding(architecture.segments, width)
        self.input_norm, self.dropout = nn.LayerNorm(width, norm_eps), nn.Dropout(dropout)
        blocks = [Block(width, heads, inner_width, dropout, modern, norm_eps, gated=modern) for _ in range(layers)]
        if modern:
            blocks[0].add_module("attention_norm", nn.Identity())  # its input has just been normalised
        self.blocks = nn.ModuleList(blocks)
        self.final_norm = nn.LayerNorm(width, norm_eps) if modern else nn.Identity()

    def embed(self, texts: Texts) -> Tensor:
        """(texts, width): the mean of each text's last states."""
        return texts.means(self._unpadded(texts))

    def _unpadded(self, texts: Texts, wanted: Tensor | None = None) -> Tensor:
        return self._states(texts.ids, texts.segments, texts.positions, None, wanted, texts.shapes)

    def _states(
        self,
        ids: Tensor,
        segments: Tensor,
        positions: Tensor | slice,
        visible: Tensor | None,
        wanted: Tensor | None,
        shapes: tuple[tuple[int, int], ...] | None = None,
    ) -> Tensor:
        states, angles = self.words(ids), None
        if self.architecture.is_modern:
            length = shapes[-1][1] if shapes else ids.shape[1]
            angles = rotary_angles(length, self.head_width, ROTARY_BASE, states.device)
        else:
            states = states + (self.positions(positions) if shapes else self.positions.weight[positions])
        if self.architecture.segments:
            states = states + (self.segments(segments) if self.architecture.segments > 1 else self.segments.weight)
        states = self.dropout(self.input_norm(states))
        for block in self.blocks:
            last = block is self.blocks[-1]
            states = block(states, visible, wanted=wanted if last else None, angles=angles, shapes=shapes)
        return self.final_norm(states)


class Encoder(Body):
    """The body under the head that predicts words, whose output weights are the word embeddings."""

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
        architecture: Architecture = BERT,
        keeps_pooler: bool = False,
    ) -> None:
        super().__init__(vocab_size, layers, width, heads, inner_width, positions, dropout, norm_eps, architecture)
        self.head, self.head_norm = nn.Linear(width, width), nn.LayerNorm(width, norm_eps)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size))
        if keeps_pooler and "pooler" in architecture.modules:
            self.pooler = _KeptPooler(width)
        initialise_weights(self)

    def forward(self, ids: Tensor, segments: Tensor, visible: Tensor | None, selected: Tensor) -> Tensor:
        """(selected, width) features, from which `logits` predicts. The last block runs at those positions alone.

        Args:
            ids, segments, selected: (batch, length). Given on the CPU, they cost a GPU's host no wait.
            visible: see `Block`.
        """
        wanted = selected.flatten().nonzero()[:, 0]
        ids, segments, wanted = move_data_to_device((ids, segments, wanted), self.words.weight.device)
        states = self._states(ids, segments, slice(ids.shape[1]), visible, wanted)
        return self.head_norm(nn.functional.gelu(self.head(states)))

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.words.weight, self.output_bias)

    def summed_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return summed_loss(features, self.words.weight, self.output_bias, targets)


class _KeptPooler(nn.Module):
    """A published pooler, which masked language modelling never uses, kept for the export. Zeros stand for none."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width, width))
        self.register_buffer("bias", torch.zeros(width))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers():  # format 1 has checkpoints without them
            state_dict.setdefault(prefix + name, torch.zeros_like(buffer))
        super()._load_from_state_dict(state_dict, prefix, *rest)


class ClassifyingEncoder(Body):
    """The body under the architecture's own head for whole texts: a hidden layer, and then `outputs` scores."""

    def __init__(self, outputs: int, pooling: Pooling, **body: Any) -> None:
        super().__init__(**body)
        width, self.pooling = self.words.embedding_dim, pooling
        self.hidden = nn.Linear(width, width)
        self.activation = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU}[self.architecture.activation]()
        self.hidden_norm = nn.LayerNorm(width, self.input_norm.eps) if self.architecture.is_modern else nn.Identity()
        self.output = nn.Linear(width, outputs)
        initialise_weights(self)
        nn.init.eye_(self.hidden.weight)  # a random layer would blur what a published body has learnt

    def forward(self, texts: Texts) -> Tensor:
        """(texts, outputs)."""
        if self.pooling == "first":
            pooled = self._unpadded(texts, texts.starts)
        elif self.architecture.is_modern:
            pooled = self.embed(texts)
        else:
            states = self._unpadded(texts)
            pooled = MEAN_WEIGHT * texts.means(states) + states.index_select(0, texts.starts)
            pooled = nn.functional.layer_norm(pooled, pooled.shape[1:], eps=self.input_norm.eps)
        return self.output(self.dropout(self.hidden_norm(self.activation(self.hidden(pooled)))))


def visibility(documents: Tensor, across_documents: bool, device: torch.device) -> Tensor | None:
    """`Block`'s mask on `device`, from `Batch.documents`. It is None if nothing is hidden, which is faster."""
    if (documents > 0 if across_documents else documents == documents[:, :1]).all():
        return None
    keys = move_data_to_device(documents, device)[:, None, None]
    return keys > 0 if across_documents else keys == keys.mT


def sinusoids(positions: int, width: int) -> Tensor:
    """(positions, width) with a mean square of 1. Nearby positions are alike, which attention needs long to learn."""
    frequencies = torch.exp(-math.log(200) * (torch.arange(width) // 2 * 2) / width)
    angles = torch.arange(positions)[:, None] * frequencies + torch.arange(width) % 2 * math.pi / 2
    return math.sqrt(2) * torch.sin(angles)
