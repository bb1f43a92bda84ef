"""AdaHessian (Yao et al. 2021): Adam, with the Hessian's diagonal D where Adam has the gradient's square.

m ← β₁ m + (1 − β₁) g,   v ← β₂ v + (1 − β₂) D²,   θ ← θ − lr · (m̂ / (v̂^(k/2) + eps) + weight_decay · θ)
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import torch
import torch.distributed as dist
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import Parameter

from lehr.core.hessian import Hessian
from lehr.core.kernels import plain_kernels
from lehr.core.optimizers import Decay, OptimizerRecipe
from lehr.errors import InputError


@dataclass(frozen=True)
class AdaHessian(OptimizerRecipe):
    """AdaHessian's settings. Under a `Task` it sees each loss by itself, at the cost of a second backward pass."""

    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.0
    hessian_power: Annotated[float, Field(ge=0, le=1)] = 1.0
    needs_whole_weights = True

    def build(self, weights: list[Parameter]) -> "AdaHessianOptimizer":
        return AdaHessianOptimizer(weights, asdict(self))

    def losses(self, compute: Callable[[], dict[str, Tensor]], optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        assert isinstance(optimizer, AdaHessianOptimizer)
        with plain_kernels():
            losses = compute()
            optimizer.observe(losses["loss"])
        return losses


class AdaHessianOptimizer(torch.optim.Optimizer):
    """Call `observe` on each loss before its backward pass, as a module's `on_before_backward` can."""

    def __init__(self, weights: list[Parameter], settings: dict[str, Any]) -> None:
        super().__init__(weights, settings)
        self.samples: list[list[Tensor]] = []

    def observe(self, loss: Tensor) -> None:
        self.samples.append(Hessian(loss, [weight for weight, _ in self._weights()]).diagonal_sample())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        samples, self.samples = self.samples, []
        if not samples:
            raise InputError("AdaHessian has seen no loss. Call its `observe(loss)` in `on_before_backward`.")
        for (weight, group), *parts in zip(self._weights(), *samples, strict=True):
            diagonal = torch.stack(parts).mean(0)
            if dist.is_initialized():
                dist.all_reduce(diagonal := (diagonal / dist.get_world_size()).contiguous())
            if weight.grad is not None:
                self._move(weight, weight.grad, diagonal, group)
        return loss

    def _weights(self) -> list[tuple[Tensor, dict[str, Any]]]:
        return [(weight, group) for group in self.param_groups for weight in group["params"] if weight.requires_grad]

    @torch.no_grad()
    def _move(self, weight: Tensor, gradient: Tensor, diagonal: Tensor, group: dict[str, Any]) -> None:
        if weight.ndim > 2:  # the paper's spatial average, over each convolution's kernel
            diagonal = diagonal.abs().mean(tuple(range(2, weight.ndim)), keepdim=True).expand_as(weight)
        state, (first, second) = self.state[weight], group["betas"]
        if not state:
            state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        state["step"] += 1
        mean = state["mean"].lerp_(gradient, 1 - first) / (1 - first ** state["step"])
        square = state["square"].lerp_(diagonal.square(), 1 - second) / (1 - second ** state["step"])
        weight -= group["lr"] * (
            mean / (square ** (group["hessian_power"] / 2) + group["eps"]) + group["weight_decay"] * weight
        )
