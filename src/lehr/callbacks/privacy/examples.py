"""Each example's own gradient, from one backward pass of a batch, by Opacus's rule for each kind of layer."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from lehr.callbacks.privacy.account import import_opacus
from lehr.errors import Unsuited

Gradients: TypeAlias = dict[Tensor, Tensor]
"""For each weight, (examples, *weight.shape)."""

_ROUNDING = 0.02  # a GPU's convolutions have ten bits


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
        found, self.found, self.handles = self.found, {}, []
        return found

    def _weights(self, layer: nn.Module) -> list[nn.Parameter]:
        return [weight for weight in layer.parameters(recurse=False) if weight in self.names]

    def _hide_weights(self, layer: nn.Module, inputs: Any) -> None:
        for weight in self._weights(layer):
            weight.requires_grad_(False)

    def _watch(self, count: int, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Tensor:
        for weight in self._weights(layer):
            name = self.names[weight.requires_grad_()]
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

    def is_of_a_mean(self, loss_of: Callable[[list[int]], Tensor]) -> bool:
        """Whether the loss is the mean of the examples' own, or else their sum. Three trials check that it is either.

        `loss_of` takes places in the training set, and makes the same random draws each time.
        """
        shares = self._checked(loss_of, [0, 1, 2, 3, 4])
        beside_others = self._checked(loss_of, [0, 1, 2, 5, 6])
        for weight, name in self.names.items():
            if weight in shares and not _are_close(shares[weight][:3], beside_others[weight][:3], shares.values()):
                raise Unsuited(
                    f"an example's gradient for {name} depends on the others in its batch, so clipping it would not "
                    "limit their influence. If the loss means as much for one example alone, set one_by_one=true."
                )
        with torch.no_grad():
            ratio = float(loss_of([0, 1, 2, 3] * 8) / loss_of([0, 1, 2, 3] * 2))
        if not (0.8 < ratio < 1.25 or 0.8 < ratio / 4 < 1.25):
            raise NotInBatches("the loss is neither a mean nor a sum over the examples")
        return ratio < 2

    def _checked(self, loss_of: Callable[[list[int]], Tensor], places: list[int]) -> Gradients:
        self.begin(len(places))
        try:
            whole = torch.autograd.grad(loss_of(places), list(self.names), materialize_grads=True)
        except (RuntimeError, AttributeError, ValueError, IndexError) as error:
            raise NotInBatches(f"Opacus's rules fail on this module ({str(error).splitlines()[0]})") from error
        finally:
            shares = self.take()
        for (weight, name), expected in zip(self.names.items(), whole, strict=True):
            if not _are_close(shares[weight].sum(0) if weight in shares else 0 * expected, expected, whole):
                raise NotInBatches(f"{name} is used in a way that Opacus's rule for its layer does not cover")
        return shares


def _are_close(one: Tensor, other: Tensor, among: Iterable[Tensor]) -> bool:
    """A gradient that should be 0, such as that of a bias before a normalisation, is all rounding."""
    largest = max(float(each.norm()) for each in among)
    return float((one - other).norm()) <= _ROUNDING * float(other.norm()) + 1e-5 * largest


def clipped_sum(gradients: Gradients, max_norm: float, scale: float = 1.0) -> dict[Tensor, Tensor]:
    """Σ g · min(1, max_norm / ‖g‖) over the examples, where g is `scale` times all of an example's gradients."""
    norms = scale * torch.stack([each.flatten(1).norm(dim=1) for each in gradients.values()]).norm(dim=0)
    factors = scale * max_norm / norms.clamp(min=max_norm)
    return {weight: (factors @ each.flatten(1)).view(weight.shape) for weight, each in gradients.items()}
