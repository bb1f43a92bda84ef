"""Further processes, for a sweep's jobs and a run's ranks. Each is forked from a server that has done the imports."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import psutil

from lehr.signals import STOP_SIGNALS

SRUN_TASKS = "SLURM_STEP_NUM_TASKS"
"""The variable by which a process knows that srun has started others with it."""


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


class Worker:
    """A process that calls `function(argument)`, for a fault's message or None. It stops if its parent dies."""

    def __init__(
        self,
        function: Callable[[Any], str | None],
        argument: Any,
        preload: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        # Windows cannot fork, and a Mac's GPU does not work in a forked process.
        context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        if sys.platform == "linux":
            context.set_forkserver_preload(["lehr.training.preload", *preload])
        self.connection, sender = context.Pipe(duplex=False)
        orders, self.orders = context.Pipe(duplex=False)
        environment = {name: value for name, value in os.environ.items() if name != SRUN_TASKS} | dict(variables or {})
        self.process = context.Process(target=_work, args=(function, argument, sender, orders, environment))
        with sender, orders, _without_main():
            self.process.start()
        self.sentinel = self.process.sentinel

    def stop(self) -> None:
        """Tell it to raise SIGTERM in itself. One from outside would kill it on Windows, with no time to save."""
        with suppress(OSError):  # it has ended
            self.orders.send(None)

    def kill(self) -> None:
        with suppress(ValueError):  # its result has been taken
            self.process.kill()
            self.result()

    def result(self) -> str | None:
        """Wait for it to end, and return its fault, if it had one."""
        self.process.join()
        message, code = None, self.process.exitcode
        with self.connection, self.orders, suppress(EOFError, BrokenPipeError):
            message = self.connection.recv() if self.connection.poll() else None
        self.process.close()
        return message or describe_exit(code)


def describe_exit(code: int) -> str | None:
    if code < 0:
        return f"its process was killed by {signal.Signals(-code).name}"
    return f"its process ended with exit code {code}" if code else None


def _work(
    function: Callable[[Any], str | None],
    argument: Any,
    sender: Connection,
    orders: Connection,
    environment: dict[str, str],
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    for number in STOP_SIGNALS:  # which the server ignores
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers start as they do anywhere else
    threading.Thread(target=_stop_when_told, args=(orders,), daemon=True).start()
    try:
        message = function(argument)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sender.send(message and message[:2000])  # short enough never to fill the pipe


def _stop_when_told(orders: Connection) -> None:
    with suppress(EOFError, OSError):  # the parent has died
        orders.recv()
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def _without_main() -> Iterator[None]:
    """Hide `__main__`, or multiprocessing would run the user's script again in the new process."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
