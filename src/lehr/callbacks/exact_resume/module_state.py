"""What a module holds between two batches that its `state_dict` lacks."""

import zlib
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torchmetrics import Metric, MetricCollection

from lehr.callbacks.exact_resume.attributes import Attributes, decode, encode, signature
from lehr.core import Task, internals


class ModuleState:
    """A `Task` keeps its state in parameters and buffers, so of its attributes only the metrics' are watched."""

    def __init__(self, module: LightningModule) -> None:
        self.module = module
        self.watched = {
            name: Attributes(part, internals.MODULES_OWN)
            for name, part in module.named_modules()
            if not isinstance(module, Task) or isinstance(part, Metric | MetricCollection)
        }
        self.buffers = {name: signature(buffer) for name, buffer in module.named_buffers()}

    def unstorable(self) -> set[str]:
        return {f"{part}.{name}".lstrip(".") for part, watched in self.watched.items() for name in watched.unstorable}

    def capture(self, with_gradients: bool, everything: bool = False) -> dict[str, Any]:
        """Gradients outlive a batch inside an accumulation, and wherever the module steps its optimizers itself."""
        module, weights = self.module, dict(self.module.named_parameters())
        saved = module.state_dict().keys() if module.global_rank == 0 else ()  # each rank has statistics of its own
        return {
            "attributes": {name: found for name, part in self.watched.items() if (found := part.changes(everything))},
            "buffers": {
                name: encode(buffer)
                for name, buffer in module.named_buffers()
                if name not in saved and (module.global_rank or signature(buffer) != self.buffers.get(name))
            },
            "gradients": {name: encode(w.grad) for name, w in weights.items() if with_gradients and w.grad is not None},
            "frozen": [name for name, weight in weights.items() if not weight.requires_grad],
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        module, device, frozen = self.module, self.module.device, set(state["frozen"])
        parts = dict(module.named_modules())
        for name, part in self.watched.items():
            # Pruning turns a parameter into an attribute, which must not hide the parameter again.
            own = dict(parts[name].named_parameters(recurse=False) if name in parts else ())
            part.restore({key: v for key, v in state["attributes"].get(name, {}).items() if key not in own}, device)
        for name, stored in state["buffers"].items():
            owner, _, attribute = name.rpartition(".")
            if hasattr(holder := parts.get(owner), attribute):
                setattr(holder, attribute, decode(stored, device))
        for name, weight in module.named_parameters():
            weight.requires_grad_(name not in frozen)
            if name in state["gradients"]:
                weight.grad = decode(state["gradients"][name], device)


def digest(state: Mapping[str, Any]) -> int:
    """A checksum of a `state_dict`'s dense tensors."""
    checksum = 0
    for value in state.values():
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_quantized:
            checksum = zlib.crc32(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
