"""Each example's own gradient, from one backward pass of a batch, by Opacus's rule for each kind of layer."""

from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from lehr.callbacks.privacy.account import import_opacus

Gradients: TypeAlias = dict[Tensor, Tensor]
"""For each weight, (examples, *weight.shape)."""


class NotInBatches(Exception):
    """The reason why the examples must be passed one by one."""


class ExampleGradients:
    """Between `begin` and `take`, hooks collect each example's share of the gradient.

    Opacus's own hooks would keep their state in the layers, and refuse subclasses and activations that work in place.
    """

    def __init__(self, module: nn.Module) -> None:
        rules = import_opacus().GradSampleModule.GRAD_SAMPLERS
        self.names: dict[Tensor, str] = {w: name for name, w in module.named_parameters() if w.requires_grad}
        self.rules = {
            part: next((rules[kind] for kind in type(part).__mro__ if kind in rules), None)
            for part in module.modules()
            if any(weight in self.names for weight in part.parameters(recurse=False))
        }
        self.found: Gradients = {}
        self.handles: list[Any] = []

    def begin(self, count: int, with_their_sum: bool = True) -> None:
        """Autograd's own gradient, their sum, takes a fifth of the time, and only DDP and the trials wait for it."""
        self.take()
        self.handles = [layer.register_forward_hook(partial(self._watch, count)) for layer in self.rules]
        if not with_their_sum:
            self.handles += [layer.register_forward_pre_hook(self._hide_weights) for layer in self.rules]

    def take(self) -> Gradients:
        for handle in self.handles:
            handle.remove()
        for weight in self.names if self.handles else ():  # in case a layer has failed
            weight.requires_grad_(True)
        found, self.found, self.handles = self.found, {}, []
        return found

    def _weights(self, layer: nn.Module) -> list[nn.Parameter]:
        return [weight for weight in layer.parameters(recurse=False) if weight in self.names]

    def _hide_weights(self, layer: nn.Module, inputs: Any) -> None:
        for weight in self._weights(layer):
            weight.requires_grad_(False)

    def _watch(self, count: int, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Tensor:
        for weight in self._weights(layer):
            weight.requires_grad_(True)  # as it was before `_hide_weights`
        name = self.names[self._weights(layer)[0]]
        if self.rules[layer] is None:
            raise NotInBatches(f"Opacus has no rule for {type(layer).__name__}, which holds {name}")
        if not inputs or output.shape[:1] != (count,):
            raise NotInBatches(f"the rows that {name} is applied to are not the batch's examples")
        if torch.is_grad_enabled():
            if not output.requires_grad or output._base is not None:  # a view would lose its hook if changed in place
                output = output + output.new_zeros((), requires_grad=True)
            output.register_hook(partial(self._collect, layer, [each.detach() for each in inputs]))
        return output

    def _collect(self, layer: Any, inputs: list[Tensor], upstream: Tensor) -> None:
        inputs = [each.contiguous() for each in inputs]  # its rule for convolutions misreads any other layout
        with torch.autocast(upstream.device.type, enabled=False):
            shares = self.rules[layer](layer, inputs, upstream.to(layer.weight.dtype))  # type: ignore[misc]
        if (padding := getattr(layer, "padding_idx", None)) is not None:
            shares[layer.weight][:, padding] = 0
        for weight, share in shares.items():
            self.found[weight] = self.found[weight] + share if weight in self.found else share


def clipped_sum(gradients: Gradients, max_norm: float, scale: float = 1.0) -> dict[Tensor, Tensor]:
    """Σ g · min(1, max_norm / ‖g‖) over the examples, where g is `scale` times all of an example's gradients."""
    rows = {weight: each.reshape(len(each), -1) for weight, each in gradients.items()}
    norms = scale * torch.stack([each.norm(dim=1) for each in rows.values()]).norm(dim=0)
    factors = scale * max_norm / norms.clamp(min=max_norm)
    return {weight: (factors @ each).view(weight.shape) for weight, each in rows.items()}
