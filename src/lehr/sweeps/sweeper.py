"""What every sweep does with its jobs, and the grid."""

import hashlib
import json
import logging
import shlex
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hydra.plugins.sweeper import Sweeper

from lehr.config import Catalog
from lehr.errors import InputError, Interrupted, LehrError
from lehr.processes import Worker
from lehr.storage.folder import RunFolder, defining
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import PRELOAD, Job, check_jobs
from lehr.sweeps.launchers import launcher_for
from lehr.sweeps.space import Space, job_config, without_sweep
from lehr.sweeps.study import TrialPruner

log = logging.getLogger(__name__)


class ResumableSweeper(Sweeper):
    """Job n runs in the sweep's folder n, so running a sweep again carries each job on, or finds it done."""

    def __init__(self, space: Space, catalog: Catalog) -> None:
        self.space, self.catalog = space, catalog
        path = space.config["run_dir"]
        self.folder = SweepFolder(path) if path else SweepFolder.fresh(space.config["name"])
        self.job_launcher = launcher_for(space.launcher, self.folder, catalog)
        self.record: dict[str, Any] = {"errors": {}, "seconds": 0.0}

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        """Lehr composes and launches the jobs itself, so that all are checked first and each can be resumed."""

    def sweep(self, arguments: list[str]) -> dict[str, str]:
        """Run what is left to run. It returns the fault of each job that failed, by its folder's name."""
        samples = [self.job(number, own) for number, own in enumerate(self.space.samples_to_check())]
        if fault := Worker(check_jobs, samples, PRELOAD).result():
            raise InputError(fault)
        run = RunFolder(self.folder.path)
        if not self.folder.record_path.exists():
            if run.holds_run:
                raise InputError(f"run_dir={run.path} holds a single run. Choose another for the sweep.")
            run.refuse_if_foreign()
        with run.locked():
            self._admit(arguments, samples)
            log.info("%s, in %s", self.description(), self.folder.path)
            try:
                self.job_launcher.run(self.jobs(), self._record_end)
            except Interrupted as stop:
                message = f"Interrupted and saved. To carry on:\n  {self.folder.resume_command(self.catalog)}"
                raise Interrupted(stop.exit_code - 128, message) from None
            self.conclude()
        return self.record["errors"]

    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def jobs(self) -> Iterator[Job]: ...

    def ended(self, job: Job, status: str) -> None:
        """After each job."""

    def conclude(self) -> None:
        """After the last job."""

    def job(self, number: int, own: list[str], pruner: TrialPruner | None = None) -> Job:
        arguments = [*self.space.shared, *own]
        config = job_config([*arguments, f"run_dir={self.folder.job(number).path}"], self.catalog)
        if self.job_launcher.threads and config["trainer"].get("threads") is None:
            devices = config["trainer"].get("devices")
            config["trainer"]["threads"] = max(
                1, self.job_launcher.threads // (devices if type(devices) is int and devices > 0 else 1)
            )
            arguments.append(f"trainer.threads={config['trainer']['threads']}")
        if "shared_folder" in (config.get("logger") or {}):
            config["logger"] |= {
                "group": config["logger"]["group"] or self.folder.path.absolute().name,
                "shared_folder": True,
            }
        return Job(number, own, without_sweep(arguments, self.catalog), config, self.catalog.user_folders, pruner)

    def _admit(self, arguments: list[str], samples: list[Job]) -> None:
        identity = {"sampler": self.space.settings.sampler} | {
            " ".join(job.own_arguments): hashlib.sha256(
                json.dumps(defining(job.config), sort_keys=True).encode()
            ).hexdigest()[:12]
            for job in samples
        }
        if self.folder.record_path.exists():
            self.record = self.folder.read_record()
            if list(self.record["identity"].items()) != list(identity.items()):
                theirs = shlex.join(map(str, self.record["arguments"]))
                raise InputError(f"{self.folder.path} holds another sweep:\n{theirs}\nChoose another run_dir.")
        self.record |= {"arguments": arguments, "identity": identity}
        self.folder.write_record(self.record)

    def _record_end(self, job: Job, fault: str | None) -> None:
        run = self.folder.job(job.number)
        self.record["errors"].pop(run.path.name, None)
        if fault:
            self.record["errors"][run.path.name] = fault
            with suppress(LehrError):  # a job whose process died could not say so itself
                if run.holds_run and not run.is_in_use() and run.read_record()["status"] in ("running", "interrupted"):
                    run.write_record(run.read_record() | {"status": "failed", "error": fault})
        status = "failed" if fault else self.folder.status_of(job.number) or "failed"
        self.ended(job, status)
        self.folder.write_record(self.record)
        metric = job.config["monitor"]["metric"]
        value = None if fault else run.read_record()["metrics"].get(metric)
        outcome = (
            fault.splitlines()[0] if fault else "no monitored metric" if value is None else f"{metric} {value:.4f}"
        )
        log.info("%s  %s  %s: %s", run.path.name, " ".join(job.own_arguments), status, outcome)


class GridSweeper(ResumableSweeper):
    def description(self) -> str:
        return f"A grid of {len(self.space.grid())} jobs"

    def jobs(self) -> Iterator[Job]:
        for number, own in enumerate(self.space.grid()):
            if self.folder.status_of(number) == "finished":
                self.record["errors"].pop(self.folder.job(number).path.name, None)
            else:
                yield self.job(number, own)
