"""Jobs through submitit, with the keys of Hydra's submitit launcher.

That launcher itself stops at the first job that dies, and tells nobody which jobs it has left in the queue.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import count, islice
from pathlib import Path
from typing import Any, Generic, cast

import psutil
import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf  # type: ignore[import-untyped]
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import FailedJobError, JobPaths

from lehr.errors import InputError, Interrupted, RunError
from lehr.signals import StopRequest, deferring_signals
from lehr.sweeps import gpus, slurm
from lehr.sweeps.launchers import J, Launcher, terminate
from lehr.sweeps.scheduled_job import ScheduledJob
from lehr.values import Config

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30  # seconds between two questions to Slurm, which forgets a job some minutes after its end
_MOST_UNANSWERED = 3
_DISK_LAG = 90  # seconds for which NFS may hide a file that another machine has written


@dataclass
class _Submitted(Generic[J]):
    job: J
    handle: submitit.Job[str | None]
    ended_at: float | None = None


class SchedulerLauncher(Launcher[J]):
    """Submits jobs to Slurm or to submitit's local executor, and polls until they end.

    `section` is `hydra.launcher`. A job whose process died after it `has_ended` has not failed.
    """

    def __init__(
        self,
        n_jobs: int | None,
        section: DictConfig,
        home: Path,
        work_of: Callable[[J], Callable[[], str | None]],
        has_ended: Callable[[J], bool],
    ) -> None:
        self.n_jobs, self.home, self.work_of, self.has_ended = n_jobs, home, work_of, has_ended
        self.options = cast(Config, OmegaConf.to_container(section, resolve=True))
        self.is_slurm = not self.options.pop("_target_").endswith(".LocalLauncher")
        self.folder = Path(self.options.pop("submitit_folder")).expanduser().absolute()
        self.scripts = JobPaths.get_first_id_independent_folder(self.folder)
        self.submitted: dict[str, _Submitted[J]] = {}
        self.shares = gpus.Shares([] if self.is_slurm else gpus.visible())
        if self.is_slurm and submitit.SlurmExecutor.affinity() < 0:
            raise InputError(
                "this machine has no srun. Start the sweep on a Slurm cluster, or choose another launcher."
            )

    def run(self, jobs: Iterator[J], on_end: Callable[[J, str | None], None]) -> None:
        log.info("The scheduler's logs are in %s", self.scripts)
        with deferring_signals() as request:
            self._cancel_all()  # those of a sweep that was killed
            try:
                self._submit_and_poll(jobs, on_end, request)
            finally:
                self._cancel_all()
        if request.signal_number:
            raise Interrupted(request.signal_number)

    def _submit_and_poll(
        self, jobs: Iterator[J], on_end: Callable[[J, str | None], None], request: StopRequest
    ) -> None:
        changed_at = time.monotonic()
        while not request.signal_number:
            if batch := list(islice(jobs, self.n_jobs and self.n_jobs - len(self.submitted))):
                self._submit(batch, request)
            if not self.submitted:
                return
            # The longer nothing has changed, the more rarely the scheduler is asked.
            until = time.monotonic() + min(max(0.5, (time.monotonic() - changed_at) / 20), _LONGEST_PAUSE)
            while time.monotonic() < until and not request.signal_number:
                time.sleep(0.1)
            if (entries := self._entries()) is None or request.signal_number:
                continue
            for name, each in list(self.submitted.items()):
                if self._is_over(each, entry := entries.get(name)):
                    del self.submitted[name]
                    self.shares.give_back(each.job)
                    on_end(each.job, self._fault(each, entry))
                    changed_at = time.monotonic()

    def _submit(self, batch: list[J], request: StopRequest) -> None:
        cluster, common = "slurm" if self.is_slurm else "local", {each.name for each in fields(BaseQueueConf)}
        options: dict[str, Any] = {
            key if key in common else f"{cluster}_{key}": value for key, value in self.options.items()
        }
        limit = {key: options.pop(key) for key in list(options) if key.endswith("max_num_timeout")}
        wanted = self.options.get("gpus_per_node") or 0
        # submitit's local executor would show a job the machine's first GPUs, even if they are not the user's.
        all_gpus = {gpus.VARIABLE: ",".join(self.shares.names)} if wanted and not self.is_slurm else {}
        calls = [ScheduledJob(self.work_of(job), self.shares.take(job, wanted) or all_gpus) for job in batch]
        try:
            executor = submitit.AutoExecutor(self.folder, cluster, **limit)
            executor.update_parameters(**options)
            with slurm.outside_this_allocation():
                handles = executor.submit_array(calls)
        except (FailedJobError, NameError, ValueError) as error:
            if request.signal_number:  # which has ended sbatch too
                return
            raise InputError(f"the scheduler did not take the jobs: {str(error).strip()}") from error
        for job, handle in zip(batch, handles, strict=True):
            self.submitted[handle.job_id] = _Submitted(job, handle)
            log.info("%s is the scheduler's job %s.", job.name, handle.job_id)

    def _entries(self) -> dict[str, slurm.Entry] | None:
        """The states of this sweep's jobs, including those of an earlier start. None if Slurm does not answer."""
        if not self.is_slurm:
            return {name: slurm.Entry("RUNNING") for name, each in self.submitted.items() if not each.handle.done()}
        if (listing := slurm.listing()) is None:
            return None
        is_private = self.scripts.is_relative_to(self.home.resolve())
        return {
            name: entry
            for name, entry in listing.items()
            if name in self.submitted or (is_private and entry.script.parent.resolve() == self.scripts)
        }

    def _is_over(self, each: _Submitted[J], entry: slurm.Entry | None) -> bool:
        if entry and not entry.has_ended:
            each.ended_at = None
            return False
        each.ended_at = each.ended_at or time.monotonic()
        expects_result = self.is_slurm and (entry is None or entry.state == "COMPLETED")
        is_late = time.monotonic() - each.ended_at > _DISK_LAG
        return not expects_result or is_late or each.handle.task(0).paths.result_pickle.exists()

    def _fault(self, each: _Submitted[J], entry: slurm.Entry | None) -> str | None:
        task, paths = each.handle.task(0), each.handle.task(0).paths
        if paths.result_pickle.exists():
            if (error := task.exception()) is None:
                return task.result()
            return str(error).split("\n---")[1].strip().splitlines()[-1]  # the last line of its traceback
        if self.has_ended(each.job):
            return None
        path = paths.stderr if paths.stderr.exists() else paths.stdout
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        said = [line for line in lines if line.startswith(("slurmstepd", "srun: error"))][-2:]
        end = f"Slurm ended job {each.handle.job_id} as {entry}" if entry else "its process ended without a result"
        return "; ".join([end, *said]) + (f"\nIts log is {path}" if lines else "")

    def _cancel_all(self) -> None:
        """Those that run save first, and this waits for them. It asks again, since a job may be requeueing itself."""
        unanswered = 0
        for attempt in count():
            entries = self._entries()
            left = [name for name, entry in (entries or {}).items() if not entry.has_ended]
            if entries is not None and not left:
                return
            if (unanswered := unanswered + 1 if entries is None else 0) == _MOST_UNANSWERED:
                raise RunError(
                    "Slurm does not answer. When it does, resuming the sweep takes over any jobs it has left."
                )
            if attempt == 0 and left:
                log.info("Cancelling %s, and waiting for those that run to save.", ", ".join(left))
            if self.is_slurm and (names := left or list(self.submitted)):
                slurm.cancel(names)
            for name in () if self.is_slurm else left:
                with suppress(psutil.Error):
                    process = psutil.Process(int(name))
                    terminate([process, *process.children(recursive=True)])
            time.sleep(min(0.5 + attempt / 4, _LONGEST_PAUSE))
