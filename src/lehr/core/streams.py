"""Random streams: every draw is a pure function of the seed and of where in the run it happens."""

import hashlib

import torch


def stream_seed(*key: int | str) -> int:
    """A 63-bit seed for the stream that `key` names, such as (seed, "step", batch number, rank)."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(*key: int | str) -> torch.Generator:
    """A CPU generator of its own, at the start of the stream that `key` names."""
    return torch.Generator().manual_seed(stream_seed(*key))


def reseed(*key: int | str, device: torch.device | None = None) -> None:
    """Put torch's global generators, which dropout and `torch.rand` use, at the start of a stream."""
    seed = stream_seed(*key)
    # torch.manual_seed would also queue a call for every absent kind of device, at each step.
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
