"""What differs when FSDP gives each rank a part of every weight."""

import re
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lehr.core.gradients import total_norm
from lehr.core.internals import lightning_of


def is_sharded(trainer: Any) -> bool:
    return trainer is not None and isinstance(trainer.strategy, lightning_of(trainer).strategies.FSDPStrategy)


def unwrapped(name: str) -> str:
    """The name that a part of a module had before FSDP wrapped it."""
    return re.sub(r"\.?_(fsdp|checkpoint)_wrapped_module", "", name).lstrip(".")


def remember_shapes(module: torch.nn.Module) -> None:
    """Note each weight's number of axes for `whole_ndim`, since FSDP flattens them before the optimizer is made."""
    for weight in module.parameters():
        vars(weight).setdefault("whole_ndim", weight.ndim)


def whole_ndim(weight: Tensor) -> int:
    return getattr(weight, "whole_ndim", weight.ndim)


def gradient_norm(trainer: Any, shards: Iterable[Tensor]) -> Tensor | float:
    """The L2 norm of the whole gradient, sharded or not. A hybrid strategy keeps several copies of each shard."""
    if not is_sharded(trainer):
        return total_norm(shards)
    strategy, model = trainer.strategy, trainer.strategy.model
    squares = torch.zeros((), device=strategy.root_device)
    for shard in shards:
        squares += torch.linalg.vector_norm(shard, dtype=torch.float32).square().to(squares.device)
    if model.sharding_strategy.name != "NO_SHARD":
        dist.all_reduce(squares, group=model.process_group)
    return squares.sqrt()
