"""What a job of `lehr train -m` does, in its own process. Only such processes import torch."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from lehr.config import Catalog, Config
from lehr.credentials import hidden
from lehr.errors import Interrupted, LehrError
from lehr.startup import import_lightning
from lehr.storage.folder import RunFolder
from lehr.sweeps.jobs import Job
from lehr.sweeps.paths import with_paths_found

PRELOAD = ["lehr.sweeps.preload"]

_MOST_BUILT = 24
_ANY_MACHINE = {"accelerator": "cpu", "devices": 1, "num_nodes": 1}  # a cluster's login node has no GPU


@dataclass(frozen=True)
class TrainingJob(Job):
    arguments: list[str]
    """Those that repeat it alone."""
    config: Config
    catalog: Catalog
    pruned_on: tuple[str, str | None] | None
    """The metric that its trial reports, and that metric's mode."""
    directories: list[str]
    """Those in which the sweep has been started, where its relative paths lie."""

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.config["run_dir"])

    def should_prune(self, step: int, metrics: dict[str, float]) -> bool:
        assert self.trial and self.pruned_on
        name, mode = self.pruned_on
        return name in metrics and self.trial.should_prune(step, metrics[name], mode)


def _config_of(job: TrainingJob) -> Config:
    """Checking a config makes its paths absolute, and so shows which of its values are paths."""
    from lehr.training.hydra_job import as_hydra_job
    from lehr.training.plan import check

    with as_hydra_job(job.config, job.catalog):
        checked = check(job.config, job.catalog).as_config()
        return with_paths_found(job.config, checked, job.directories)


def check_jobs(jobs: list[TrainingJob]) -> str | None:
    """The first fault in any job's config or data. Each distinct pair of model and data is built once."""
    from lehr.training.assembly import assemble
    from lehr.training.hydra_job import as_hydra_job
    from lehr.training.plan import check
    from lehr.training.stages import with_named_first_stage
    from lehr.training.trainer import check_trainer

    catalog, built = jobs[0].catalog, set[str]()
    for job in jobs:
        try:
            with as_hydra_job(job.config, catalog):
                config = with_named_first_stage(_config_of(job), catalog)
                check(config, catalog).build_run_logger()
                here = config | {"trainer": config["trainer"] | _ANY_MACHINE}
                if "hydra" in config:  # its constructors may write to its folder, which is not there yet
                    check_trainer(plan := check(here, catalog), plan.trainer_arguments)
                elif (pair := repr([config["model"], config.get("data")])) not in built and len(built) < _MOST_BUILT:
                    built.add(pair)
                    assemble(here, catalog).initialise()
        except LehrError as error:
            return hidden(f"in the job {' '.join(job.own_arguments)}:\n{error}" if job.own_arguments else str(error))
    return None


def run_job(job: TrainingJob) -> str | None:
    """The job's fault, if it had one. Its messages go to its own train.log."""
    import_lightning()
    from lehr.training.lifecycle import train

    logger = logging.getLogger("lehr")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(logging.NullHandler())
    with Path(os.devnull).open("w") as sink:
        stderr, sys.stderr = sys.stderr, sink  # not a terminal, so no progress bar is drawn
        try:
            command = ["lehr", "train", *job.arguments, *job.catalog.as_arguments()]
            train(_config_of(job), job.catalog, command, job.should_prune if job.trial and job.pruned_on else None)
        except Interrupted as stop:
            sys.exit(stop.exit_code)
        except Exception as error:
            return hidden(str(error) if isinstance(error, LehrError) else f"{type(error).__name__}: {error}")
        finally:
            sys.stderr = stderr
    return None
