"""What a module holds between two batches that its `state_dict` lacks."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from pytorch_lightning import LightningModule
from torchmetrics import Metric, MetricCollection

from lehr.callbacks.exact_resume.attributes import Attributes, decode, encode, signature
from lehr.core import Task, internals
from lehr.core.sharding import is_sharded, unwrapped

T = TypeVar("T")

_OF_AN_ENVIRONMENT = (("reset", "step"), ("seed", "sample"))
_MOST_ENVIRONMENTS = 1024


class ModuleState:
    """Captures and restores a module's attributes, unsaved buffers, gradients and frozen weights.

    A `Task` keeps its state in parameters and buffers, so of its attributes only the metrics' are watched.
    """

    def __init__(self, module: LightningModule) -> None:
        self.module = module
        self.watched = {
            name: Attributes(part, internals.MODULES_OWN | _lists_of_weights(part))
            for name, part in _by_name(module.named_modules()).items()
            if not isinstance(module, Task) or isinstance(part, Metric | MetricCollection)
        }
        for name, watched in list(self.watched.items()):
            self.watched |= {path: Attributes(world) for path, world in _environments(watched.owner, name, set())}
        self.buffers = {name: signature(buffer) for name, buffer in _by_name(module.named_buffers()).items()}

    def unstorable(self) -> set[str]:
        return {f"{part}.{name}".lstrip(".") for part, watched in self.watched.items() for name in watched.unstorable}

    def capture(self, with_gradients: bool, everything: bool = False) -> dict[str, Any]:
        """Gradients outlive a batch inside an accumulation, and wherever the module steps its optimizers itself."""
        module, weights = self.module, _by_name(self.module.named_parameters())
        # Each rank has statistics of its own. Under FSDP, no rank can take a `state_dict` alone.
        saved = () if module.global_rank or is_sharded(internals.trainer_of(module)) else module.state_dict().keys()
        return {
            "attributes": {name: found for name, part in self.watched.items() if (found := part.changes(everything))},
            "buffers": {
                name: encode(buffer)
                for name, buffer in _by_name(module.named_buffers()).items()
                if name not in saved and (module.global_rank or signature(buffer) != self.buffers.get(name))
            },
            "gradients": {name: encode(w.grad) for name, w in weights.items() if with_gradients and w.grad is not None},
            "frozen": [name for name, weight in weights.items() if not weight.requires_grad],
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        module, device, frozen = self.module, self.module.device, set(state["frozen"])
        parts = _by_name(module.named_modules())
        for name, part in self.watched.items():
            # Pruning turns a parameter into an attribute, which must not hide the parameter again.
            own = dict(parts[name].named_parameters(recurse=False) if name in parts else ())
            part.restore({key: v for key, v in state["attributes"].get(name, {}).items() if key not in own}, device)
        for name, stored in state["buffers"].items():
            owner, _, attribute = name.rpartition(".")
            if hasattr(holder := parts.get(owner), attribute):
                setattr(holder, attribute, decode(stored, device))
        for name, weight in _by_name(module.named_parameters()).items():
            weight.requires_grad_(name not in frozen)
            if name in state["gradients"]:
                weight.grad = decode(state["gradients"][name], device)


def _lists_of_weights(part: torch.nn.Module) -> set[str]:
    """The attributes that list its weights, as in a recurrent layer. Copies would be used there, and never trained."""
    lists = {name: value for name, value in vars(part).items() if isinstance(value, list | tuple) and value}
    weights = set(map(id, part.parameters())) if lists else set()
    return {name for name, value in lists.items() if id(value[0]) in weights}


def _environments(owner: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    """The reinforcement-learning environments that it holds, with their wrappers and spaces, each by its path."""
    for name, value in vars(owner).items():
        several = value if isinstance(value, list | tuple) and len(value) <= _MOST_ENVIRONMENTS else [value]
        for place, each in enumerate(several):
            is_one = any(all(hasattr(type(each), method) for method in methods) for methods in _OF_AN_ENVIRONMENT)
            if is_one and hasattr(each, "__dict__") and not isinstance(each, torch.nn.Module) and id(each) not in seen:
                seen.add(id(each))
                yield (inner := f"{path}.{name}" + f"[{place}]" * (several is value)), each
                yield from _environments(each, inner, seen)


def _by_name(parts: Iterable[tuple[str, T]]) -> dict[str, T]:
    """A part that FSDP has wrapped comes after its wrapper, and so takes the name."""
    return {unwrapped(name): part for name, part in parts}


def digest(state: Mapping[str, Any]) -> int:
    """A checksum of a `state_dict`'s dense tensors."""
    checksum = 0
    for value in state.values():
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_quantized:
            checksum = zlib.crc32(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
