"""Where jobs run: side by side on this machine, or through Hydra's submitit launcher."""

import importlib.util
import logging
import multiprocessing.connection
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import cast

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, read_write

from lehr.config import Catalog, Config
from lehr.config.loader import Loader, explaining_errors
from lehr.errors import InputError, Interrupted, advice
from lehr.processes import Worker, usable_cores
from lehr.signals import STOP_SIGNALS, deferring_signals
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import PRELOAD, Job, run_job

log = logging.getLogger(__name__)


class Launcher(ABC):
    n_jobs: int | None
    threads: int | None = None
    """For a job that does not set trainer.threads."""

    @abstractmethod
    def run(self, jobs: Iterator[Job], on_end: Callable[[Job, str | None], None]) -> None:
        """Take each job only when there is room for it, and report its fault, or None, when it ends."""


def launcher_for(settings: Config, folder: SweepFolder, catalog: Catalog) -> Launcher:
    options = dict(settings)
    executor, n_jobs = options.pop("executor", None), options.pop("n_jobs", None)
    if not (type(n_jobs) is int and n_jobs > 0) and not (n_jobs is None and executor):
        raise InputError(f"launcher.n_jobs={n_jobs}: it must be a whole number above 0.")
    if executor is not None:
        return SubmititLauncher(executor, n_jobs, options, folder, catalog)
    for key in options:
        raise InputError(f"launcher.{key}: no such key. launcher=local has only n_jobs.")
    return LocalLauncher(n_jobs or 1)


class LocalLauncher(Launcher):
    n_jobs: int

    def __init__(self, n_jobs: int) -> None:
        self.n_jobs, self.threads = n_jobs, max(1, usable_cores() // n_jobs) if n_jobs > 1 else None

    def run(self, jobs: Iterator[Job], on_end: Callable[[Job, str | None], None]) -> None:
        running: dict[int, tuple[Job, Worker]] = {}
        with deferring_signals() as request:
            try:
                while not request.signal_number:
                    while len(running) < self.n_jobs and (job := next(jobs, None)):
                        worker = Worker(run_job, job, PRELOAD)
                        running[worker.process.sentinel] = job, worker
                    if not running:
                        return
                    for sentinel in multiprocessing.connection.wait(list(running), timeout=0.2):
                        if not request.signal_number:
                            job, worker = running.pop(cast(int, sentinel))
                            on_end(job, worker.result())
            finally:
                for _, worker in running.values():
                    worker.stop()
                for _, worker in running.values():
                    worker.result()
        raise Interrupted(request.signal_number)


class SubmititLauncher(Launcher):
    """Submits `n_jobs` at a time, or all of them, and waits for each batch."""

    def __init__(
        self, executor: str, n_jobs: int | None, options: Config, folder: SweepFolder, catalog: Catalog
    ) -> None:
        if importlib.util.find_spec("submitit") is None:
            raise InputError("this launcher needs Hydra's submitit plugin: pip install hydra-submitit-launcher")
        setup_globals()
        self.n_jobs, self.folder, loader = n_jobs, folder, Loader(catalog).hydra
        self.context = HydraContext(config_loader=loader, callbacks=Callbacks())
        choices = [f"hydra/launcher=submitit_{executor}", "hydra/job_logging=none", "hydra.output_subdir=null"]
        with explaining_errors(catalog):
            self.config = loader.load_configuration(None, [*choices, "hydra.job.chdir=false"], RunMode.MULTIRUN)
            for key in options.keys() - self.config.hydra.launcher.keys():
                raise InputError(f"launcher.{key}: no such key.{advice(key, self.config.hydra.launcher, 'launcher.')}")
            with read_write(self.config.hydra):
                self.config.hydra.launcher.merge_with({"name": "lehr"} | options)
                self.config.hydra.sweep.dir = str(folder.path.absolute() / ".launcher")

    def run(self, jobs: Iterator[Job], on_end: Callable[[Job, str | None], None]) -> None:
        while batch := list(islice(jobs, self.n_jobs)):
            task = _ClusterTask({job.number: job for job in batch})
            launcher = Plugins.instance().instantiate_launcher(self.context, task, self.config)
            home = f"hydra.sweep.dir={QuotedString(self.config.hydra.sweep.dir, Quote.single).with_quotes()}"
            overrides = [[f"+job={job.number}", home] for job in batch]
            log.info("Submitted %d jobs. The scheduler's logs are in %s", len(batch), self.folder.path / ".launcher")
            try:
                faults = [done.return_value for done in launcher.launch(overrides, batch[0].number)]
            except RuntimeError as error:  # the scheduler ended one, and Hydra has stopped waiting for the rest
                faults = [self._fault_once_ended(job, str(error).splitlines()[0]) for job in batch]
            for job, fault in zip(batch, faults, strict=True):
                on_end(job, fault)

    def _fault_once_ended(self, job: Job, fault: str) -> str | None:
        run = self.folder.job(job.number)
        while run.holds_run and run.is_in_use():
            time.sleep(2)
        return None if self.folder.status_of(job.number) in ("finished", "pruned") else fault


@dataclass(frozen=True)
class _ClusterTask:
    """Runs on the cluster. The job gets a process of its own, which saves when the scheduler ends this one."""

    jobs: dict[int, Job]

    def __call__(self, config: DictConfig) -> str | None:
        while True:
            worker = Worker(run_job, self.jobs[config.job], PRELOAD)
            try:
                worker.process.join()
            finally:
                worker.stop()
                worker.process.join()
            # After a signal it goes on for as long as the scheduler lets it, which then requeues it.
            if worker.process.exitcode - 128 not in STOP_SIGNALS:
                return worker.result()
