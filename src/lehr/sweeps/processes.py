"""Each job in a process of its own, forked from a server that has done the imports."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from lehr.sweeps.jobs import stop_with_the_sweep


class Worker:
    """Calls `function(argument)`, which returns a fault's message or None."""

    def __init__(self, function: Callable[[Any], str | None], argument: Any) -> None:
        context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        context.set_forkserver_preload(["lehr.sweeps.preload"])
        self.connection, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(function, argument, theirs, dict(os.environ)))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.terminate()

    def result(self) -> str | None:
        self.process.join()
        message, code = None, self.process.exitcode
        with self.connection, suppress(EOFError):
            message = self.connection.recv() if self.connection.poll() else None
        self.process.close()
        return message or _describe_exit(code)


def _describe_exit(code: int) -> str | None:
    if code < 0:
        return f"its process was killed by {signal.Signals(-code).name}"
    return f"its process ended with exit code {code}" if code else None


def _work(
    function: Callable[[Any], str | None], argument: Any, sender: Connection, environment: dict[str, str]
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    stop_with_the_sweep()
    try:
        message = function(argument)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sender.send(message and message[:2000])  # short enough never to fill the pipe
