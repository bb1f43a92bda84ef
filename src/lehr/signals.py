"""A stop signal sets a flag, which training reads between two batches. Work that has nothing to save ends at once."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from lehr.errors import Interrupted

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
STOP_SIGNALS = [
    signal.Signals[name]
    for name in _NAMES
    if hasattr(signal, name) and not (name == "SIGHUP" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN)
]
"""Batch scripts and submitit have Slurm warn a job with SIGUSR1 and SIGUSR2. Under `nohup`, SIGHUP stays ignored."""


class _Signalled(BaseException):
    """It is raised wherever the program is, so no `except Exception` there may take it for a fault of its own."""


@dataclass
class StopRequest:
    """The first stop signal that has come. While `is_prompt`, a signal also raises an exception at once."""

    signal_number: int = 0
    is_prompt: bool = False

    def listen(self) -> dict[signal.Signals, Any]:
        """Take the stop signals, which only the main thread may, and return the handlers that they had."""
        self.is_prompt = False
        may_handle = threading.current_thread() is threading.main_thread()
        return {number: signal.signal(number, self.note) for number in STOP_SIGNALS if may_handle and _is_free(number)}

    def note(self, number: int, frame: object) -> None:
        if self.signal_number and number == signal.SIGINT:
            if hasattr(sys, "ps1"):  # a notebook's process must live on
                raise KeyboardInterrupt
            os._exit(128 + number)
        self.signal_number = self.signal_number or number
        if self.is_prompt:
            self.is_prompt = False  # a second signal must not cut the tidying up short
            raise _Signalled
        if number == signal.SIGINT:
            with suppress(OSError):  # logging takes locks, which a signal handler must not
                os.write(2, b"\nStopping at the end of this batch. Ctrl-C again leaves at once.\n")


def _request_of(number: signal.Signals) -> StopRequest | None:
    return owner if isinstance(owner := getattr(signal.getsignal(number), "__self__", None), StopRequest) else None


def _is_free(number: signal.Signals) -> bool:
    """Whether Lehr may take it. A program may use SIGHUP and SIGUSR1 itself, as Lightning does under Slurm."""
    return (
        number.name not in ("SIGHUP", "SIGUSR1") or not callable(signal.getsignal(number)) or bool(_request_of(number))
    )


@contextmanager
def promptly() -> Iterator[None]:
    """Inside `deferring_signals`: a signal ends this block at once, until its request is told to `listen` again."""
    if (request := _request_of(signal.SIGINT)) is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        try:
            request.is_prompt = True
            if request.signal_number:
                raise _Signalled
            yield
        finally:
            request.is_prompt = False
    except _Signalled:
        raise Interrupted(request.signal_number) from None


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Inside this block, a stop signal is only noted in the request."""
    request = StopRequest()
    before = request.listen()
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_stop_signals(worker_id: int = 0) -> None:
    """For helper processes. A terminal or scheduler signals the whole job, but the step must still end."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
