"""Where jobs run: side by side on this machine, or in batches through one of Hydra's launchers."""

import multiprocessing.connection
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

import psutil

from lehr.errors import Interrupted
from lehr.signals import STOP_SIGNALS, deferring_signals
from lehr.sweeps.jobs import Job

J = TypeVar("J", bound=Job)


class Launcher(ABC, Generic[J]):
    n_jobs: int | None

    @abstractmethod
    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        """Take each job only when there is room for it, and report its fault, or None, when it ends."""


class Running(Protocol):
    sentinel: Any
    """It can be read once the job has ended."""

    def stop(self) -> None: ...

    def result(self) -> str | None: ...


class LocalLauncher(Launcher[J]):
    """`start` runs a job in another process. On a signal, each is asked to stop, and waited for."""

    n_jobs: int

    def __init__(self, n_jobs: int, start: Callable[[J], Running]) -> None:
        self.n_jobs, self.start = n_jobs, start

    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        running: dict[Any, tuple[J, Running]] = {}
        with deferring_signals() as request:
            try:
                while not request.signal_number:
                    while len(running) < self.n_jobs and (job := next(jobs, None)):
                        worker = self.start(job)
                        running[worker.sentinel] = job, worker
                    if not running:
                        return
                    for sentinel in multiprocessing.connection.wait(list(running), timeout=0.2):
                        if not request.signal_number:
                            job, worker = running.pop(sentinel)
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


class _Signalled(BaseException):
    """Hydra would take any `Exception` for a job's fault, and go on."""


@contextmanager
def passing_signals_on(is_busy: Callable[[], bool]) -> Iterator[None]:
    """joblib's workers would outlive a SIGTERM to this process. They get it too, and the time to save."""

    def stop(number: int, frame: object) -> None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.terminate()
        while is_busy():
            time.sleep(0.1)
        raise _Signalled(number)

    before = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    try:
        yield
    except _Signalled as signalled:
        raise Interrupted(signalled.args[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
