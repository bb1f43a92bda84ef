"""Optimizers as checked settings, from which torch's own fused optimizers are built."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import Parameter

from lehr.core.sharding import whole_ndim
from lehr.core.sparse_optimizers import RowAdagrad, RowAdam
from lehr.errors import InputError

Decay = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class OptimizerRecipe(ABC):
    """An optimizer's settings, from which it is built once the weights exist. A subclass writes `build`.

    Args:
        lr: the learning rate.
    """

    lr: PositiveFloat

    @abstractmethod
    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        """Make the optimizer for these weights."""

    def build_for(self, module: torch.nn.Module) -> torch.optim.Optimizer:
        """Make the optimizer for a module's trainable weights. Override it to treat them by their kind of layer."""
        return self.build([weight for weight in module.parameters() if weight.requires_grad])

    def losses(self, compute: Callable[[], dict[str, Tensor]], optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        """Get a training batch's losses from `compute`. Override it if the optimizer needs more than their gradient."""
        return compute()

    def build_sparse(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        """Make an optimizer for sparse gradients, whose step leaves the other rows alone.

        Raises:
            InputError: if this recipe has none.
        """
        raise InputError(
            "sparse updates need optimizer=adam, adagrad or sgd, with no weight decay or momentum.\n"
            "Otherwise set model.sparse=false."
        )


@dataclass(frozen=True)
class Adam(OptimizerRecipe):
    """torch's Adam, whose weight decay is added to the gradient."""

    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0

    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(weights, **asdict(self), fused=True)

    def build_sparse(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        if self.weight_decay:
            return super().build_sparse(weights)
        return RowAdam(weights, self.lr, self.betas, self.eps)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, which spares biases and normalisation gains."""

    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        groups: list[dict] = [
            {"params": [weight for weight in weights if whole_ndim(weight) > 1]},
            {"params": [weight for weight in weights if whole_ndim(weight) <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW([group for group in groups if group["params"]], **asdict(self), fused=True)


@dataclass(frozen=True)
class Adagrad(OptimizerRecipe):
    """torch's Adagrad."""

    eps: PositiveFloat = 1e-10
    weight_decay: NonNegativeFloat = 0.0

    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adagrad(weights, **asdict(self), fused=weights[0].is_cpu)

    def build_sparse(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        return super().build_sparse(weights) if self.weight_decay else RowAdagrad(weights, **asdict(self))


@dataclass(frozen=True)
class SGD(OptimizerRecipe):
    """torch's stochastic gradient descent, with or without momentum."""

    momentum: Decay = 0.0
    nesterov: bool = False
    weight_decay: NonNegativeFloat = 0.0

    def __post_init__(self) -> None:
        if self.nesterov and self.momentum == 0:
            raise InputError("optimizer.nesterov=true needs optimizer.momentum above 0.")

    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(weights, **asdict(self), fused=True)

    def build_sparse(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        is_plain = not (self.weight_decay or self.momentum)
        return torch.optim.SGD(weights, self.lr) if is_plain else super().build_sparse(weights)


@dataclass(frozen=True)
class TorchOptimizer(OptimizerRecipe):
    """Any subclass of `torch.optim.Optimizer`, with all its arguments but the weights."""

    make: Callable[..., torch.optim.Optimizer]

    def build(self, weights: list[Parameter]) -> torch.optim.Optimizer:
        return self.make(weights)

    build_sparse = build
