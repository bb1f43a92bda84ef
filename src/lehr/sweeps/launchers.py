"""Where jobs run: side by side on this machine, or in batches through one of Hydra's launchers."""

import multiprocessing.connection
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

import psutil

from lehr.errors import Interrupted
from lehr.signals import STOP_SIGNALS, deferring_signals
from lehr.sweeps import gpus
from lehr.sweeps.jobs import Job

J = TypeVar("J", bound=Job)


class Launcher(ABC, Generic[J]):
    n_jobs: int | None

    @abstractmethod
    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        """Take each job only when there is room for it, and report its fault, or None, when it ends.

        `jobs` may have no more until one has ended, so it is asked again as long as any runs.
        """


class Running(Protocol):
    sentinel: Any
    """It can be read once the job has ended."""

    def stop(self) -> None: ...

    def result(self) -> str | None: ...


class LocalLauncher(Launcher[J]):
    """`start` runs a job in another process, with some more variables. On a signal, each is stopped and waited for."""

    n_jobs: int

    def __init__(self, n_jobs: int, start: Callable[[J, dict[str, str]], Running], gpus_of: Callable[[J], int]) -> None:
        self.n_jobs, self.start, self.gpus_of = n_jobs, start, gpus_of

    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        running: dict[Any, tuple[J, Running]] = {}
        shares = gpus.Shares(gpus.visible() if self.n_jobs > 1 else [])
        with deferring_signals() as request:
            try:
                while not request.signal_number:
                    while len(running) < self.n_jobs and (job := next(jobs, None)):
                        worker = self.start(job, shares.take(job, self.gpus_of(job)))
                        running[worker.sentinel] = job, worker
                    if not running:
                        return
                    for sentinel in multiprocessing.connection.wait(list(running), timeout=0.2):
                        if not request.signal_number:
                            job, worker = running.pop(sentinel)
                            shares.give_back(job)
                            on_end(job, worker.result())
            finally:
                for _, worker in running.values():
                    worker.stop()
                for _, worker in running.values():
                    worker.result()
        raise Interrupted(request.signal_number)


class BatchLauncher(Launcher[J]):
    """Hydra's launchers take `n_jobs` at a time, or all of them, and return when all have ended."""

    def __init__(self, n_jobs: int | None, launch: Callable[[list[J]], list[str | None]]) -> None:
        self.n_jobs, self.launch = n_jobs, launch

    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        while batch := list(islice(jobs, self.n_jobs)):
            for job, fault in zip(batch, self.launch(batch), strict=True):
                on_end(job, fault)


def terminate(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()


class Signalled(BaseException):
    """Hydra would take any `Exception` for a job's fault, and go on."""


@contextmanager
def passing_signals_on(is_busy: Callable[[], bool]) -> Iterator[None]:
    """joblib's workers would outlive a SIGTERM to this process. They get it too, and the time to save."""

    def stop(number: int, frame: object) -> None:
        if sys.platform != "win32":  # where that would kill them, and the console gives each of them a Ctrl-C
            terminate(psutil.Process().children(recursive=True))
        while is_busy():
            time.sleep(0.1)
        raise Signalled(number)

    before = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    try:
        yield
    except Signalled as signalled:
        raise Interrupted(signalled.args[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
