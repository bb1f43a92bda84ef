"""Each piece of work gets a process, so that it can be killed and leaves nothing on the GPU."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from lehr.cli import main


class Failure(Exception):
    """A check has failed, for the reason given."""


class Processes:
    """All end within `minutes`. Only Linux forks them, since a Mac's GPU does not serve a forked process."""

    def __init__(self, folder: Path, minutes: float) -> None:
        self.folder, self.deadline = folder, time.monotonic() + 60 * minutes
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")  # it tidies up after each kill, and says so
        self.context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        self.context.set_forkserver_preload(["lehr.training.lifecycle"])

    def lehr(self, name: str, *arguments: str, kill_at: int | None = None) -> str:
        return self.call(name, _lehr, arguments, kill_at, is_killed=kill_at is not None)

    def call(self, name: str, function: Callable[..., None], *arguments: Any, is_killed: bool = False) -> str:
        """What the function prints. Its messages are added to NAME.log."""
        out, log = self.folder / f"{name}.out", self.folder / f"{name}.log"
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise Failure("no time was left; raise --minutes, or name fewer checks")
        process = self.context.Process(target=_redirected, args=(out, log, function, arguments))
        process.start()
        try:
            process.join(seconds)
            if (code := process.exitcode) is None:
                raise Failure(f"the time ran out; see {log}, and raise --minutes if it was not stuck")
        finally:
            if process.is_alive():
                _kill_with_children(process.pid)
                process.join()
        last_lines = "\n".join(log.read_text("utf-8", "replace").splitlines()[-6:])
        if (code != 0) != is_killed or (code in (1, 2) and is_killed):
            raise Failure(f"exit code {code}; {log} ends with:\n{last_lines}")
        return out.read_text("utf-8", "replace")


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [parent := psutil.Process(pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _redirected(out: Path, log: Path, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    with out.open("wb") as printed, log.open("ab") as messages:
        os.dup2(printed.fileno(), 1)
        os.dup2(messages.fileno(), 2)
    function(*arguments)


def _lehr(arguments: tuple[str, ...], kill_at: int | None) -> None:
    os.environ["KILL_AT_STEP"] = str(kill_at)
    sys.exit(main(arguments))
