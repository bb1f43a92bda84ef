"""Further processes, for a sweep's jobs and a run's ranks. Each is forked from a server that has done the imports."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import psutil

from lehr.signals import STOP_SIGNALS


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


class Worker:
    """Calls `function(argument)`, which returns a fault's message or None. It gets SIGTERM if its parent dies."""

    def __init__(self, function: Callable[[Any], str | None], argument: Any, preload: Sequence[str] = ()) -> None:
        context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        context.set_forkserver_preload(["lehr.training.preload", *preload])
        self.connection, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(function, argument, theirs, dict(os.environ)))
        with _without_main():
            self.process.start()
        theirs.close()
        self.sentinel = self.process.sentinel

    def stop(self) -> None:
        self.process.terminate()

    def kill(self) -> None:
        with suppress(ValueError):  # its result has been taken
            self.process.kill()
            self.result()

    def result(self) -> str | None:
        self.process.join()
        message, code = None, self.process.exitcode
        with self.connection, suppress(EOFError):
            message = self.connection.recv() if self.connection.poll() else None
        self.process.close()
        return message or describe_exit(code)


def describe_exit(code: int) -> str | None:
    if code < 0:
        return f"its process was killed by {signal.Signals(-code).name}"
    return f"its process ended with exit code {code}" if code else None


def _work(
    function: Callable[[Any], str | None], argument: Any, sender: Connection, environment: dict[str, str]
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    for number in STOP_SIGNALS:  # which the server ignores
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers start as they do anywhere else
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        message = function(argument)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sender.send(message and message[:2000])  # short enough never to fill the pipe


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def _without_main() -> Iterator[None]:
    """multiprocessing would run the user's script again in the new process."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
