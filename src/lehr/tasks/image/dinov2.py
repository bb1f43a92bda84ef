"""A published DINOv2 (Oquab et al. 2024) in Lehr's block, from its files in transformers' format."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from lehr.nn.transformer import Block


class DinoV2(nn.Module):
    start: Tensor
    positions: Tensor

    def __init__(self, settings: dict[str, Any], weights: dict[str, Tensor], side: int) -> None:
        """It takes images of this side, which must be a multiple of its patches'."""
        super().__init__()
        width, heads, eps = settings["hidden_size"], settings["num_attention_heads"], settings["layer_norm_eps"]
        patch, layers = settings["patch_size"], range(settings["num_hidden_layers"])
        self.side, self.projection = side // patch, nn.Conv2d(3, width, patch, patch)
        self.blocks = nn.ModuleList(Block(width, heads, settings["mlp_ratio"] * width, 0, True, eps) for _ in layers)
        self.norm = nn.LayerNorm(width, eps)
        self.projection.load_state_dict(_under("embeddings.patch_embeddings.projection.", weights))
        self.norm.load_state_dict(_under("layernorm.", weights))
        for layer, block in enumerate(self.blocks):
            block.load_state_dict(_of_a_block(_under(f"encoder.layer.{layer}.", weights)))
        first, grid = weights["embeddings.position_embeddings"].float().tensor_split([1], dim=1)
        grid = nn.functional.interpolate(
            grid.mT.unflatten(2, (math.isqrt(grid.shape[1]), -1)), self.side, mode="bicubic"
        )
        self.register_buffer("start", weights["embeddings.cls_token"] + first)
        self.register_buffer("positions", grid.flatten(2).mT)

    def maps(self, images: Tensor) -> list[Tensor]:
        """The first three blocks' states as feature maps, which see texture and edges."""
        return [states[:, 1:].mT.unflatten(2, (self.side, -1)) for states in islice(self._levels(images), 3)]

    def embed(self, images: Tensor) -> Tensor:
        for states in self._levels(images):
            first = states[:, 0]
        return self.norm(first)

    def _levels(self, images: Tensor) -> Iterator[Tensor]:
        patches = self.projection(images).flatten(2).mT + self.positions
        states = torch.cat([self.start.expand(len(images), -1, -1), patches], dim=1)
        for block in self.blocks:
            yield (states := block(states))


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def _of_a_block(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A published block's weights under `Block`'s names. A branch's learnt scale is folded into its last layer."""
    ours = {}
    for kind in ("weight", "bias"):
        parts = [theirs[f"attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
        ours[f"query_key_value.{kind}"] = torch.cat(parts)
        for name, other in (("attention_norm", "norm1"), ("feed_forward_norm", "norm2"), ("expand", "mlp.fc1")):
            ours[f"{name}.{kind}"] = theirs[f"{other}.{kind}"]
        for branch, name, other in ((1, "attention_out", "attention.output.dense"), (2, "contract", "mlp.fc2")):
            scale = theirs[f"layer_scale{branch}.lambda1"]
            ours[f"{name}.{kind}"] = theirs[f"{other}.{kind}"] * (scale[:, None] if kind == "weight" else scale)
    return ours
