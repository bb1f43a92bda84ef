"""SIGTERM and Ctrl-C only set a flag, which training reads between two steps."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]
"""SIGUSR2 is how submitit has Slurm warn a job that its time is running out."""


@dataclass
class StopRequest:
    signal_number: int = 0

    def listen(self) -> dict[signal.Signals, Any]:
        """Take the stop signals, which only the main thread may, and return the handlers that they had."""
        may_handle = threading.current_thread() is threading.main_thread()
        return {number: signal.signal(number, self.note) for number in STOP_SIGNALS if may_handle}

    def note(self, number: int, frame: object) -> None:
        if self.signal_number and number == signal.SIGINT:
            if hasattr(sys, "ps1"):  # a notebook's process must live on
                raise KeyboardInterrupt
            os._exit(128 + number)
        self.signal_number = self.signal_number or number
        if number == signal.SIGINT:
            with suppress(OSError):  # logging takes locks, which a signal handler must not
                os.write(2, b"\nStopping at the end of this step. Ctrl-C again leaves at once.\n")


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    before = request.listen()
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_stop_signals(worker_id: int = 0) -> None:
    """Terminals and schedulers signal every process of a job, but training needs its helpers to end the step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
