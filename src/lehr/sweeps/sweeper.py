"""What every sweep does with its jobs, be they runs of `lehr train -m` or calls of a Hydra application."""

import hashlib
import json
import logging
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from lehr.errors import InputError, Interrupted, RunError
from lehr.storage.folder import RunFolder, new_id
from lehr.storage.study import Trial
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import Outcome
from lehr.sweeps.launchers import J, Launcher
from lehr.sweeps.replicates import TrialJobs

if TYPE_CHECKING:
    from lehr.sweeps.search import Search

log = logging.getLogger(__name__)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Sweeper(ABC, Generic[J]):
    """Runs the jobs of a grid or a search, and keeps sweep.json up to date.

    Job n always has the same folder, so running a sweep again carries each job on, or finds it done.
    """

    def __init__(
        self,
        folder: SweepFolder,
        launcher: Launcher[J],
        search: "Search | None",
        grid: list[list[str]],
        replicates: Sequence[Sequence[str]] = ((),),
    ) -> None:
        """`replicates` has, for each job of a search's trial, the arguments that set it apart."""
        self.replicates = replicates
        self.folder, self.launcher, self.search, self.grid = folder, launcher, search, grid
        self.record: dict[str, Any] = {"errors": {}, "seconds": 0.0}
        earlier = folder.read_record().get("directories", []) if folder.record_path.exists() else []
        self.directories = list(dict.fromkeys([*map(str, earlier), str(Path.cwd())]))

    @abstractmethod
    def job(self, number: int, own_arguments: list[str], trial: Trial | None = None) -> J: ...

    @abstractmethod
    def outcome(self, job: J, fault: str | None) -> Outcome | None:
        """How the job ended, or None if it has not. `fault` is the error that its launcher reported, if any."""

    @abstractmethod
    def resume_command(self) -> str:
        """What to type after an interruption."""

    def run_jobs(self, record: dict[str, Any]) -> None:
        """Run what is left to run. `record` has the sweep's "arguments", and the "identity" that says which it is."""
        lock = RunFolder(self.folder.path)
        with lock.locked():
            self._open_folder(record)
            log.info(
                "%s, in %s", self.search.description() if self.search else f"A grid of {len(self.grid)} jobs", lock.path
            )
            try:
                self.launcher.run(self._jobs(), self._record_end)
            except Interrupted as stop:
                raise Interrupted(
                    stop.exit_code - 128, f"Interrupted. To carry on:\n  {self.resume_command()}"
                ) from None

    def _open_folder(self, record: dict[str, Any]) -> None:
        """Refuse a folder that holds another sweep. Otherwise open the study, and write the record."""
        if self.folder.record_path.exists():
            self.record = self.folder.read_record()
            if list(self.record["identity"].items()) != list(record["identity"].items()):
                theirs = shlex.join(map(str, self.record["arguments"]))
                raise InputError(
                    f"{self.folder.path} holds another sweep, or its config files have changed:\n{theirs}\n"
                    "Choose another folder."
                )
        self.record |= record | {"directories": self.directories}
        if self.search:
            settings = self.search.settings
            name = settings.study_name or (
                self.record.setdefault("study", f"lehr-{new_id()}") if settings.storage else "lehr"
            )
            self.search.open(self.folder, name, self.record["seconds"], self.directories)
        self.folder.write_record(self.record)

    def _jobs(self) -> Iterator[J]:
        """The jobs that are left to run. A grid tries its failed ones again, but a search has drawn others instead."""
        if self.search is None:
            return filter(self._is_left_of_grid, (self.job(number, own) for number, own in enumerate(self.grid)))
        self.trial_jobs = TrialJobs(self.search.trials(), self.replicates)
        return filter(None, starmap(self._job_if_left, self.trial_jobs))

    def _is_left_of_grid(self, job: J) -> bool:
        if is_done := (outcome := self.outcome(job, None)) is not None and outcome.status == "finished":
            self.record["errors"].pop(job.name, None)
        return not is_done

    def _job_if_left(self, number: int, own_arguments: list[str], trial: Trial) -> J | None:
        job = self.job(number, own_arguments, trial)
        outcome = self.outcome(job, None) if trial.is_resumed else None
        if outcome is None or outcome.status == "failed":
            return job
        self._record_end(job, None)
        return None

    def _record_end(self, job: J, fault: str | None) -> None:
        outcome = self.outcome(job, fault) or Outcome("failed", note=fault or "it ended without a result")
        self.record["errors"].pop(job.name, None)
        if outcome.status == "failed":
            self.record["errors"][job.name] = outcome.note
        trial, verdict = job.number // len(self.replicates), None
        if self.search:
            if verdict := self.trial_jobs.ended(job.number, outcome):
                self.search.tell(trial, verdict)
            self.record["seconds"] = self.search.seconds
        self.folder.write_record(self.record)
        log.info(
            "%s  %s  %s: %s", job.name, " ".join(job.own_arguments), outcome.status, outcome.note.partition("\n")[0]
        )
        if verdict and verdict.values and len(self.replicates) > 1:
            log.info("Trial %d: %s", trial, verdict.note)
        if self.search:
            self._check_failure_rate(self.search)

    def _check_failure_rate(self, search: "Search") -> None:
        if (most := search.settings.max_failure_rate) is None:
            return
        failed = search.failures if len(self.replicates) > 1 else len(self.record["errors"])
        if failed > most * (search.settings.n_trials or search.count()):
            raise RunError(f"{failed} of the trials failed, which is above hydra.sweeper.max_failure_rate={most:g}.")
