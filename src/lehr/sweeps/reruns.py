"""Processes for an application's trials, so that one which dies does not end the search.

Each is the user's own command, run again up to the sweeper, which then serves it trials one after another. So a trial
has all that the script set up. A fork would break CUDA, and a pickled function would lose the script's side effects.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from lehr.processes import describe_exit

_VARIABLE = "LEHR_SWEEPER_PIPE"


def is_possible(overrides: Sequence[str]) -> bool:
    """Whether the command that started this process is the sweep, and not a notebook or a test that holds one."""
    script, words = getattr(sys.modules["__main__"], "__file__", None), sys.argv[1:]
    is_script = script is not None and Path(script).resolve() == Path(sys.argv[0]).resolve()
    is_as_typed = sys.orig_argv[len(sys.orig_argv) - len(words) :] == words and set(overrides) <= {
        *words,
        "hydra.mode=MULTIRUN",
    }
    return os.name == "posix" and is_script and is_as_typed


class Rerun:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.sentinel, theirs = multiprocessing.Pipe()
        with theirs:
            environment = os.environ | variables | {_VARIABLE: str(theirs.fileno())}
            self.process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]], env=environment, pass_fds=[theirs.fileno()]
            )
        self.is_idle = False

    def stop(self) -> None:
        self.process.terminate()

    def result(self) -> str | None:
        try:
            fault, self.is_idle = self.sentinel.recv(), True
        except (EOFError, OSError):
            return describe_exit(self.process.wait())
        return fault


class Reruns:
    """A pool of such processes. An idle one is used again if it has the same variables, and so the same GPUs."""

    def __init__(self) -> None:
        self.all: list[Rerun] = []

    def start(self, variables: dict[str, str], *arguments: Any) -> Rerun:
        idle = (each for each in self.all if each.is_idle and each.process.poll() is None)
        if (rerun := next((each for each in idle if each.variables == variables), None)) is None:
            self.all.append(rerun := Rerun(variables))
        rerun.is_idle = False
        with suppress(OSError):  # if it has died, its result says so
            rerun.sentinel.send(arguments)
        return rerun

    def close(self) -> None:
        for rerun in self.all:
            rerun.sentinel.close()
        for rerun in self.all:
            rerun.process.wait()


def connection_to_sweeper() -> Connection | None:
    """The pipe to the sweeper that started this process, or None if no sweeper did."""
    if (descriptor := os.environ.pop(_VARIABLE, None)) is None:
        return None
    os.set_inheritable(int(descriptor), False)
    return Connection(int(descriptor))


def serve(connection: Connection, work: Callable[..., None]) -> NoReturn:
    """Run each trial that arrives. It never returns, so what follows `main()` runs only in the sweeper's process."""
    threading.Thread(target=_stop_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        while True:
            arguments, fault = connection.recv(), None
            try:
                work(*arguments)
            except Exception as error:  # in composing the job
                fault = f"{type(error).__name__}: {error}"
            connection.send(fault)
    except (EOFError, OSError):
        sys.exit(0)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _stop_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
