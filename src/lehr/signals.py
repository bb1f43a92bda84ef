"""SIGTERM and Ctrl-C only set a flag, which the run reads at its next step boundary."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]
"""SIGUSR2 is how submitit has Slurm warn a job that its time is running out."""


@dataclass
class StopRequest:
    signal_number: int = 0


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if request.signal_number and number == signal.SIGINT:
            os._exit(128 + number)
        request.signal_number = request.signal_number or number
        if number == signal.SIGINT:
            with suppress(OSError):  # logging takes locks, which a signal handler must not
                os.write(2, b"\nStopping at the end of this step. Ctrl-C again leaves at once.\n")

    may_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in STOP_SIGNALS if may_handle}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
