"""Parts of a module that do not train, or that train with settings of their own."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from lehr.core import internals
from lehr.core.patterns import as_parts, chosen
from lehr.errors import InputError, advice

log = logging.getLogger(__name__)


class Freeze(Callback):
    """Keeps chosen weights from training, and the statistics beside them, such as BatchNorm's, from changing.

    Args:
        patterns: shell patterns for the names of weights, or of parts that hold them. One that begins with `!` takes
            weights out again.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        self.still: list[nn.Module] = []

    def choose(self, module: nn.Module) -> list[str]:
        """The names of the weights and buffers to freeze. One that has two names is frozen by either."""
        weights = dict(module.named_parameters(remove_duplicate=False))
        names = chosen(_names(module), self.patterns, "freeze")
        if not names:
            raise InputError("freeze would do nothing: its patterns take out all that they choose.")
        if not {id(each) for each in weights.values() if each.requires_grad} - {id(weights.get(n)) for n in names}:
            raise InputError("freeze leaves no weight to train. To evaluate only, set trainer.max_steps=0.")
        return names

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            internals.around_strategy_setup(trainer, self._freezing(pl_module))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """At every batch, since any hook may have called `train`."""
        for part in self.still:
            part.training = False

    @contextmanager
    def _freezing(self, module: nn.Module) -> Iterator[None]:
        names = dict.fromkeys(self.choose(module))
        for name, weight in module.named_parameters(remove_duplicate=False):
            weight.requires_grad = weight.requires_grad and name not in names
        frozen, owners = ({name.rpartition(".")[0] for name in each} for each in (names, _statistics(module)))
        parts = [module.get_submodule(name) for name in frozen & owners if name]
        self.still = [part for part in parts if not any(w.requires_grad for w in part.parameters(recurse=False))]
        trained = sum(w.numel() for w in module.parameters() if w.requires_grad and not nn.parameter.is_lazy(w))
        log.info("%s", f"Froze {as_parts(names, _names(module))}. That leaves {trained:,} weights to train.")
        yield


def _names(module: nn.Module) -> list[str]:
    return [*dict(module.named_parameters(remove_duplicate=False)), *_statistics(module)]


def _statistics(module: nn.Module) -> list[str]:
    stored = module.state_dict().keys()
    return [name for name, _ in module.named_buffers() if name in stored]


class ParameterGroups(Callback):
    """Gives weights their own optimizer settings, whichever optimizers `configure_optimizers` makes.

    Args:
        groups: each has a pattern or several under "match", beside settings such as "lr". A weight belongs to the
            first group that matches it.
    """

    def __init__(self, groups: Sequence[Mapping[str, Any]]) -> None:
        self.patterns = [[each["match"]] if isinstance(each["match"], str) else list(each["match"]) for each in groups]
        self.settings = [{key: value for key, value in each.items() if key != "match"} for each in groups]

    def choose(self, module: nn.Module) -> dict[torch.Tensor, int]:
        """Each chosen weight, with the number of its group."""
        weights, numbers = dict(module.named_parameters(remove_duplicate=False)), dict[torch.Tensor, int]()
        for number, patterns in enumerate(self.patterns):
            for name in chosen(list(weights), patterns, f"optimizer.groups.{number}"):
                numbers.setdefault(weights[name], number)
            if number not in numbers.values():
                raise InputError(f"optimizer.groups.{number} would do nothing: earlier groups have all its weights.")
        return numbers

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            internals.around_strategy_setup(trainer, self._splitting(trainer, pl_module))

    @contextmanager
    def _splitting(self, trainer: Trainer, module: nn.Module) -> Iterator[None]:
        """Groups are split while an optimizer is made, since a scheduler counts them as soon as it exists."""
        numbers, add = self.choose(module), torch.optim.Optimizer.add_param_group

        def add_in_parts(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
            parts: dict[int, list[Any]] = {}
            for each in [group["params"]] if isinstance(group["params"], torch.Tensor) else group["params"]:
                parts.setdefault(numbers.get(each[1] if isinstance(each, tuple) else each, -1), []).append(each)
            for number, weights in sorted(parts.items()) or [(-1, [])]:
                add(
                    optimizer,
                    group | (self._settings_for(optimizer, number) if number >= 0 else {}) | {"params": weights},
                )

        with mock.patch.object(torch.optim.Optimizer, "add_param_group", add_in_parts):
            yield
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        trained = {numbers.get(weight): group for group in groups for weight in group["params"] if weight.requires_grad}
        for number, settings in enumerate(self.settings):
            if number not in trained:
                raise InputError(f"optimizer.groups.{number} would do nothing: no optimizer trains its weights.")
            if "lr" in settings and trained[number].get("initial_lr", settings["lr"]) != settings["lr"]:
                raise InputError(f"optimizer.groups.{number}.lr would do nothing: the module's scheduler replaces it.")

    def _settings_for(self, optimizer: torch.optim.Optimizer, number: int) -> dict[str, Any]:
        for key in self.settings[number].keys() - optimizer.defaults.keys():
            name = f"optimizer.groups.{number}.{key}"
            raise InputError(
                f"{name}: {type(optimizer).__name__} has no such setting.{advice(key, optimizer.defaults)}"
            )
        return self.settings[number]
