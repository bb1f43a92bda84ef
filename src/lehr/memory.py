"""This process's memory."""

import ctypes
import functools
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    status = Path("/proc/self/status")  # getrusage would count the peak of the process that started this one
    if status.exists() and (peak := status.read_text().partition("VmHWM:")[2]):
        return 1024 * int(peak.split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


def keep_freed_memory(largest_block: int = 2**27) -> None:
    """Have glibc keep freed blocks of up to this many bytes.

    By default it hands each step's large tensors back to the system, and the next step faults them in again.
    """
    if _has_glibc():
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, min(4 * largest_block, 2**31 - 1))
        for size in (2**25, largest_block):  # older versions refuse more than the first
            ctypes.CDLL(None).mallopt(mmap_threshold, size)


class HeapLimit:
    """Bounds the freed memory that the process keeps.

    Where tensors' sizes vary from step to step, that memory fills with holes that nothing fits.
    """

    def __init__(self, slack: float = 0.1) -> None:
        self.slack, self.needed, self.is_fresh = slack, 0, False

    def before_step(self) -> None:
        """Hand freed memory back if the process has grown by the share `slack` over what a fresh step needs."""
        resident = psutil.Process().memory_info().rss
        if self.is_fresh:
            self.needed, self.is_fresh = max(self.needed, resident), False
        elif resident > (1 + self.slack) * self.needed:
            self.hand_back()
            self.is_fresh = True

    @staticmethod
    def hand_back() -> None:
        if _has_glibc():
            ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Pause the garbage collector, which would walk each of millions of new lists several times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
