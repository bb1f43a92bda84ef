"""State that lives in plain attributes, where no `state_dict` sees it: a metric's sums, a counter, a generator."""

import random
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_MOST_BYTES_COMPARED = 2**24


class Unstorable(Exception):
    pass


def encode(value: Any) -> Any:
    """A copy, as tensors and plain values. What is not a scalar becomes a pair of its kind and its content."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Tensor):
        return "tensor" if value.is_cpu else "device tensor", value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array" if isinstance(value, np.ndarray) else "number", torch.from_numpy(np.array(value))
    if isinstance(value, Mapping):
        return "dict", [(encode(key), encode(item)) for key, item in value.items()]
    if type(value) in _SEQUENCES.values():
        return type(value).__name__, [encode(item) for item in value]
    if isinstance(value, np.random.Generator):
        return "generator", encode(value.bit_generator.state)
    if isinstance(value, torch.Generator | np.random.RandomState | random.Random):
        return "generator", encode(value.getstate() if isinstance(value, random.Random) else value.get_state())
    raise Unstorable


def decode(stored: Any, device: torch.device, present: Any = None) -> Any:
    """The value again. A generator or container that is `present` is filled, since others may hold it too."""
    if not isinstance(stored, tuple):
        return stored
    kind, content = stored
    if kind.endswith("tensor"):
        return content.to(device if kind == "device tensor" else "cpu", copy=True)
    if kind in ("array", "number"):
        return content.numpy().copy()[... if kind == "array" else ()]
    if kind == "generator":
        return _set_state(present, decode(content, device))
    if kind == "dict":
        known = present if isinstance(present, dict) else {}
        items: Any = {(name := decode(key, device)): decode(item, device, known.get(name)) for key, item in content}
    else:
        items = _SEQUENCES[kind](decode(item, device) for item in content)
    if kind == "tuple" or not isinstance(present, type(items)):
        return items
    present.clear()
    (present.update if kind in ("dict", "set") else present.extend)(items)
    return present


def _set_state(generator: Any, state: Any) -> Any:
    if isinstance(state, Tensor):
        return (generator or torch.Generator()).set_state(state)
    if isinstance(state, dict):
        generator = generator or np.random.default_rng()
        generator.bit_generator.state = state
    elif isinstance(state[0], str):
        (generator := generator or np.random.RandomState()).set_state(state)
    else:
        (generator := generator or random.Random()).setstate(state)
    return generator


class _Same:
    """Equal to another that holds the same object, at the same version."""

    def __init__(self, value: object, version: object = None) -> None:
        self.value, self.version = value, version

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value and other.version == self.version


def signature(value: Any) -> Any:
    """Something cheap that is equal for as long as the value has not changed."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Tensor):
        return _Same(value, None if value.is_inference() else value._version)
    if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES_COMPARED:
        return _Same(value, zlib.crc32(value.tobytes()))
    if isinstance(value, Mapping):
        return {key: signature(item) for key, item in value.items()}
    if type(value) in _SEQUENCES.values():
        return [signature(item) for item in value]
    return object() if isinstance(value, GENERATORS) else _Same(value)


class Attributes:
    """Watches an object. Only what changes is stored, so neither constants nor data swell a checkpoint."""

    def __init__(self, owner: object, ignored: frozenset[str] = frozenset()) -> None:
        self.owner, self.ignored = owner, ignored
        self.at_first = {name: signature(value) for name, value in self._values().items()}
        self.unstorable: set[str] = set()

    def changes(self, everything: bool = False) -> dict[str, Any]:
        changed = {}
        for name, value in self._values().items():
            if everything or name not in self.at_first or signature(value) != self.at_first[name]:
                try:
                    changed[name] = encode(value)
                except Unstorable:
                    self.unstorable.add(name)
        return changed

    def restore(self, changes: dict[str, Any], device: torch.device) -> None:
        present = getattr(self.owner, "__dict__", {})
        present |= {name: value for name, value in self.at_first.items() if type(value) in _SCALARS}
        present |= {
            name: decode(stored, device, present.get(name))
            for name, stored in changes.items()
            if name not in self.ignored
        }

    def _values(self) -> dict[str, Any]:
        return {name: value for name, value in getattr(self.owner, "__dict__", {}).items() if name not in self.ignored}
