"""The transformer block: BERT's with `norm_first=False`, GPT-2's with `norm_first=True`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from lehr.nn.products import Linear

_WORTH_RECOMPUTING = 2**22
_SHORT = 64


class KeyValueCache:
    """One block's keys and values so far, in memory that is allocated once."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0

    def extended(self, keys_and_values: Tensor) -> Tensor:
        """Append (2, batch, heads, new, size), and return all that is held."""
        if self.length == 0:
            self.store = keys_and_values.new_empty(*keys_and_values.shape[:3], self.capacity, keys_and_values.shape[4])
        start, self.length = self.length, self.length + keys_and_values.shape[3]
        self.store[:, :, :, start : self.length] = keys_and_values
        return self.store[:, :, :, : self.length]

    def reorder(self, rows: Tensor) -> None:
        self.store[:, :, :, : self.length] = self.store[:, rows, :, : self.length]


class Block(nn.Module):
    """Self-attention and a feed-forward layer, which with `gated` is a GEGLU (Shazeer 2020)."""

    def __init__(
        self,
        width: int,
        heads: int,
        inner_width: int,
        dropout: float,
        norm_first: bool,
        norm_eps: float = 1e-5,
        gated: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.norm_first, self.gated = heads, norm_first, gated
        self.query_key_value, self.attention_out = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.contract = Linear(width, (1 + gated) * inner_width), Linear(inner_width, width)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width, norm_eps), nn.LayerNorm(width, norm_eps)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        states: Tensor,
        visible: Tensor | None = None,
        causal: bool = False,
        cache: KeyValueCache | None = None,
        wanted: Tensor | None = None,
        angles: Tensor | None = None,
        shapes: Sequence[tuple[int, int]] | None = None,
    ) -> Tensor:
        """(batch, length, width) to the same.

        Args:
            visible: (batch, 1, length or 1, length), false where a position may not attend to another.
            cache: the earlier positions. After the first call, give one new position at a time.
            wanted: places in the flattened (batch · length) positions. Only those are computed: (wanted, width).
            angles: for rotary positions, from `rotary_angles`.
            shapes: for states without padding, (tokens, width): the (batch, length) of each run of equally long texts.
        """
        projected = self.query_key_value(self.attention_norm(states) if self.norm_first else states)
        if shapes is None:
            attended = self._attend(projected, visible, causal, cache, angles)
        else:
            runs = zip(projected.split([batch * length for batch, length in shapes]), shapes, strict=True)
            attended = torch.cat(
                [self._attend(run.unflatten(0, shape), None, causal, None, angles).flatten(0, 1) for run, shape in runs]
            )
        if wanted is not None:
            states, attended = (tensor.flatten(0, -2).index_select(0, wanted) for tensor in (states, attended))
        states = states + self.dropout(self.attention_out(attended))
        if self.norm_first:
            return states + self._feed_forward(self.feed_forward_norm(states))
        states = self.attention_norm(states)
        return self.feed_forward_norm(states + self._feed_forward(states))

    def _attend(
        self,
        projected: Tensor,
        visible: Tensor | None,
        causal: bool,
        cache: KeyValueCache | None,
        angles: Tensor | None,
    ) -> Tensor:
        projected = projected.unflatten(2, (3, self.heads, -1))
        queries, keys, values = (part.transpose(1, 2) for part in projected.unbind(2))
        if angles is not None:
            queries, keys = _rotated(queries, angles), _rotated(keys, angles)
        if cache is not None:
            causal = causal and cache.length == 0
            keys, values = cache.extended(projected[:, :, 1:].permute(2, 0, 3, 1, 4))
        dropout = self.dropout.p if self.training else 0.0
        is_short_training = queries.is_cpu and queries.requires_grad and keys.shape[2] <= _SHORT
        if is_short_training and causal and visible is None and not dropout:
            return _causal_attention(queries, keys, values).transpose(1, 2).flatten(2)
        return scaled_dot_product_attention(queries, keys, values, visible, dropout, causal).transpose(1, 2).flatten(2)

    def _feed_forward(self, states: Tensor) -> Tensor:
        inner = self.expand(states)
        if inner.requires_grad and inner.numel() >= _WORTH_RECOMPUTING:
            # The backward pass repeats only the activation: it stops once it has the product's input.
            return self.dropout(checkpoint(self._contracted, inner, use_reentrant=False, preserve_rng_state=False))
        return self.dropout(self._contracted(inner))

    def _contracted(self, inner: Tensor) -> Tensor:
        if self.gated:
            inner, gates = inner.chunk(2, -1)
            return self.contract(nn.functional.gelu(inner) * gates)
        return self.contract(nn.functional.gelu(inner))


def _causal_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """For short sequences, on which torch's fused kernel gains little from a CPU's second thread."""
    length, size = queries.shape[2:]
    future = queries.new_full((length, length), -torch.inf).triu(1)
    scores = torch.baddbmm(future, queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=size**-0.5)
    return (scores.softmax(2) @ values.flatten(0, 1)).view(queries.shape)


def rotary_angles(length: int, head_width: int, base: float, device: torch.device) -> Tensor:
    """(length, head_width / 2): by how much each position turns each pair of coordinates (Su et al. 2021)."""
    frequencies = base ** (-torch.arange(0, head_width, 2, device=device) / head_width)
    return torch.arange(length, device=device)[:, None] * frequencies


def _rotated(heads: Tensor, angles: Tensor) -> Tensor:
    (first, second), angles = heads.chunk(2, -1), angles[: heads.shape[2]]
    cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def initialise_weights(network: nn.Module, deviation: float = 0.02) -> None:
    """Normal weights, cut off at two deviations, and zero biases."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.trunc_normal_(module.weight, std=deviation, a=-2 * deviation, b=2 * deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
