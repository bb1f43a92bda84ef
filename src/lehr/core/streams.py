"""Random streams: every draw is a pure function of the seed and of where in the run it happens."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream_seed(*key: int | str) -> int:
    """A 63-bit seed for the stream that `key` names, such as (seed, "step", batch number, rank)."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator of its own, at the start of the stream that `key` names."""
    return torch.Generator(device).manual_seed(stream_seed(*key))


def reseed(*key: int | str, device: torch.device | None = None) -> int:
    """Put torch's global generators, which dropout and `torch.rand` use, at the start of a stream."""
    seed = stream_seed(*key)
    # torch.manual_seed would also queue a call for every absent kind of device, at each step.
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    return seed


def reseed_all(*key: int | str, device: torch.device | None = None) -> None:
    """The same for NumPy's and Python's global generators too, for code that may draw from any."""
    seed = reseed(*key, device=device)
    np.random.seed(seed >> 31)  # other bits than torch's, whose algorithm is the same
    random.seed(seed)


@contextmanager
def apart(*key: int | str, device: torch.device | None = None) -> Iterator[None]:
    """Draw from a stream inside the block, and leave the global generators as they were."""
    others = np.random.get_state(), random.getstate()
    devices = [device] if device is not None and device.type != "cpu" else []
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
        reseed_all(*key, device=device)
        try:
            yield
        finally:
            np.random.set_state(others[0])
            random.setstate(others[1])
