"""BatchEnsemble (Wen et al. 2020). Member i of a layer gives s_i ∘ layer(r_i ∘ x) + b_i.

Its weight is thus the shared one times the rank-one matrix s_i r_iᵀ. The factors start as random signs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lehr.core import patterns
from lehr.errors import Unsuited

PREFIX = "member_"
"""How the names of a layer's factors begin."""

_FACTORS = tuple(PREFIX + name for name in ("inputs", "outputs", "biases"))
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NEVER_CALLED = nn.modules.linear.NonDynamicallyQuantizableLinear  # attention reads its weight
_ATTRIBUTE = "batch_ensemble"


class Ensemble:
    """Hooks that turn a module into `members` of them.

    In training, a batch's rows are dealt out to the members, so a step costs about what it did. In evaluation every
    member sees every row, and `network`, the smallest part that holds all the weights, gives their mean prediction.

    Attributes:
        first: the member that has a batch's first row, or in evaluation all its rows.
        latest: (members, batch, classes) log-probabilities, of the network's latest evaluation.
    """

    def __init__(self, module: nn.Module, members: int, layers: Sequence[str] = ("*",)) -> None:
        found = {name: part for name, part in module.named_modules() if _takes_factors(part)}
        if not found:
            raise Unsuited("the module's constructor makes no linear or convolutional layer of known size.")
        self.layers = {name: found[name] for name in patterns.chosen(list(found), layers, "layers")}
        self.members, self.network, self.first, self.is_averaging = members, _network_of(module), 0, False
        self.latest: Tensor | None = None
        for layer in self.layers.values():
            weight, groups = layer.weight, getattr(layer, "groups", 1)
            for name, size in (("inputs", weight.shape[1] * groups), ("outputs", len(weight))):
                signs = 2 * torch.randint(2, (members, size)) - 1
                layer.register_parameter(PREFIX + name, nn.Parameter(signs.to(weight)))
            biases = None if layer.bias is None else nn.Parameter(weight.new_zeros(members, len(weight)))
            layer.register_parameter(PREFIX + "biases", biases)
            vars(layer)["elementwise_weights"] = _FACTORS  # so that no optimizer takes them for linear maps
            layer.register_forward_pre_hook(self._scale_inputs)
            layer.register_forward_hook(self._scale_outputs)
        self.network.register_forward_pre_hook(self._begin, prepend=True, with_kwargs=True)
        self.network.register_forward_hook(self._average, with_kwargs=True)
        setattr(module, _ATTRIBUTE, self)

    @staticmethod
    def of(module: nn.Module) -> "Ensemble | None":
        return getattr(module, _ATTRIBUTE, None)

    def _begin(self, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.is_averaging:
            self.first = int(torch.randint(self.members, ())) if network.training else 0
            self.arguments = None if network.training else (args, kwargs)

    def _average(self, network: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        if self.is_averaging or not self.arguments or not isinstance(output, Tensor) or output.ndim != 2:
            return output
        (args, kwargs), outputs, self.is_averaging = self.arguments, [output], True
        try:
            for member in range(1, self.members):
                self.first = member
                outputs.append(network(*args, **kwargs))
        finally:
            self.first, self.is_averaging, self.arguments = 0, False, None
        stacked = torch.stack(outputs).float()
        are_probabilities = sum_to_one(stacked)
        members = stacked.clamp(min=1e-30).log().where(are_probabilities, stacked).log_softmax(-1)
        mean, self.latest = members.logsumexp(0) - math.log(self.members), members.detach()
        return mean.exp().where(are_probabilities, mean)

    def _scale_inputs(self, layer: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return args[0] * self._for_rows(layer, layer.member_inputs, args[0]), *args[1:]

    def _scale_outputs(self, layer: Any, args: Any, output: Tensor) -> Tensor:
        output = output * self._for_rows(layer, layer.member_outputs, output)
        return output if layer.bias is None else output + self._for_rows(layer, layer.member_biases, output)

    def _for_rows(self, layer: nn.Module, factors: Tensor, rows: Tensor) -> Tensor:
        if self.network.training:
            factors = factors.roll(-self.first, 0).repeat(-(-len(rows) // self.members), 1)[: len(rows)]
        else:
            factors = factors[self.first, None]
        between = [1] * (rows.ndim - 2)
        shape = (*between, -1) if isinstance(layer, nn.Linear) else (-1, *between)
        return factors.view(len(factors), *shape).to(rows.dtype)


def fit_to(weights: Mapping[str, Tensor], module: nn.Module) -> None:
    """Make the module the ensemble that these weights are of, if they are of one."""
    layers = {name.rpartition(".")[0]: each for name, each in weights.items() if name.endswith(f".{PREFIX}inputs")}
    if layers and not Ensemble.of(module):
        Ensemble(module, len(next(iter(layers.values()))), list(layers))


def sum_to_one(scores: Tensor) -> Tensor:
    """Whether the last axis holds probabilities, and not logits."""
    return (scores >= 0).all() & ((scores.sum(-1) - 1).abs() < 0.01).all()


def _takes_factors(part: Any) -> bool:
    return isinstance(part, _LAYERS) and not isinstance(part, _NEVER_CALLED) and not nn.parameter.is_lazy(part.weight)


def _network_of(module: nn.Module) -> nn.Module:
    count = len(list(module.parameters()))
    holders = [part for part in module.modules() if len(list(part.parameters())) == count]
    return next((part for part in reversed(holders) if type(part).forward is not nn.Module.forward), module)
