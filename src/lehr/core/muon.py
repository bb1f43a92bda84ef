"""Muon (Jordan et al. 2024): a layer's matrix moves along its momentum, with all singular values made about 1.

m ← μ m + (1 − μ) g,   θ ← θ − lr · (0.2 √(larger side) · orthogonalised(μ m + (1 − μ) g) + weight_decay · θ)

The scale (Liu et al. 2025) gives the step the size of AdamW's, which moves all other weights, so one rate serves both.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.adamw import adamw

from lehr.core.optimizers import Decay, OptimizerRecipe

log = logging.getLogger(__name__)

_QUINTIC = (3.4445, -4.7750, 2.0315)
_LAYERS = (nn.Linear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)


@dataclass(frozen=True)
class Muon(OptimizerRecipe):
    """Muon for the matrices of linear, convolutional and recurrent layers, and AdamW for all other weights."""

    momentum: Decay = 0.95
    iterations: PositiveInt = 5
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    needs_whole_weights = True

    def build(self, weights: list[nn.Parameter]) -> "MuonOptimizer":
        """Weights alone do not tell an embedding from a layer, so every matrix is orthogonalised."""
        return self._build(weights, {weight for weight in weights if weight.ndim > 1})

    def build_for(self, module: nn.Module) -> "MuonOptimizer":
        """The layers' matrices are orthogonalised, apart from those that a layer names in `elementwise_weights`."""

        def owned_by(*kinds: type) -> set[nn.Parameter]:
            parts = (part for part in module.modules() if isinstance(part, kinds))
            return {weight for part in parts for weight in part.parameters() if weight.ndim > 1}

        gains = {getattr(part, name) for part in module.modules() for name in getattr(part, "elementwise_weights", ())}
        matrices = owned_by(*_LAYERS) - owned_by(nn.Embedding, nn.EmbeddingBag) - gains
        weights = [weight for weight in module.parameters() if weight.requires_grad]
        if matrices.isdisjoint(weights):
            log.warning("optimizer=muon is AdamW here: the model trains no linear, convolutional or recurrent layer.")
        return self._build(weights, matrices)

    def _build(self, weights: list[nn.Parameter], matrices: Collection[nn.Parameter]) -> "MuonOptimizer":
        others = [weight for weight in weights if weight not in matrices]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight in matrices], "orthogonalise": True},
            {"params": [weight for weight in others if weight.ndim > 1]},
            {"params": [weight for weight in others if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        # By `fused`, torch knows to load AdamW's step counts onto the weights' device.
        settings = asdict(self) | {"orthogonalise": False, "fused": True}
        return MuonOptimizer([group for group in groups if group["params"]], settings)


def orthogonalised(matrix: Tensor, iterations: int) -> Tensor:
    """Newton-Schulz iteration, in float32: most CPUs emulate the bfloat16 that torch's own Muon uses."""
    is_tall, (a, b, c) = len(matrix) > matrix.shape[1], _QUINTIC
    wide = (matrix.T if is_tall else matrix).float()
    wide = wide / wide.norm().clamp(min=1e-7)
    for _ in range(iterations):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if is_tall else wide


class MuonOptimizer(torch.optim.Optimizer):
    """Groups with `orthogonalise` take Muon's step, and the others AdamW's."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            matrices = {weight: None for weight in weights if group["orthogonalise"] and weight.ndim > 1}
            for weight in matrices:
                self._muon(weight, group)
            self._adamw([weight for weight in weights if weight not in matrices], group)
        return loss

    @torch.no_grad()
    def _muon(self, weight: Any, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - group["momentum"]), group["momentum"])
        update = orthogonalised(ahead.flatten(1), group["iterations"])
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(update.reshape_as(weight), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)

    @torch.no_grad()
    def _adamw(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in (weight for weight in weights if not self.state[weight]):
            step = torch.zeros((), device=weight.device)
            self.state[weight].update(step=step, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        means, squares, steps = ([self.state[weight][key] for weight in weights] for key in ("mean", "square", "step"))
        settings = {key: group[key] for key in ("lr", "eps", "weight_decay", "fused")}
        settings |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
        adamw(weights, [weight.grad for weight in weights], means, squares, [], steps, **settings)
