"""What a job's process does. Only such processes import torch; the sweep's own stays small."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from lehr.config import Catalog, Config
from lehr.errors import Interrupted, LehrError
from lehr.sweeps.study import TrialPruner

PRELOAD = ["lehr.sweeps.preload"]

_MOST_BUILT = 24
_ANY_MACHINE = {"accelerator": "cpu", "devices": 1, "num_nodes": 1}  # a cluster's login node has no GPU


@dataclass(frozen=True)
class Job:
    number: int
    own_arguments: list[str]
    arguments: list[str]
    config: Config
    config_folders: list[Path]
    pruner: TrialPruner | None = None


def check_jobs(jobs: list[Job]) -> str | None:
    """The first fault in any job's config or data. Each distinct pair of model and data is built once."""
    from lehr.training.assembly import assemble
    from lehr.training.plan import check
    from lehr.training.stages import with_named_first_stage

    catalog, built = Catalog(jobs[0].config_folders), set[str]()
    for job in jobs:
        try:
            config = with_named_first_stage(job.config, catalog)
            check(config, catalog).build_run_logger()
            if (pair := repr([config["model"], config.get("data")])) not in built and len(built) < _MOST_BUILT:
                built.add(pair)
                assemble(config | {"trainer": config["trainer"] | _ANY_MACHINE}, catalog).initialise()
        except LehrError as error:
            return f"in the job {' '.join(job.own_arguments)}:\n{error}" if job.own_arguments else str(error)
    return None


def run_job(job: Job) -> str | None:
    """The job's fault, if it had one. Its messages go to its own train.log."""
    from lehr.training.lifecycle import train

    logger = logging.getLogger("lehr")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.NullHandler())
    with Path(os.devnull).open("w") as sink:
        stderr, sys.stderr = sys.stderr, sink  # not a terminal, so no progress bar is drawn
        try:
            train(job.config, Catalog(job.config_folders), ["lehr", "train", *job.arguments], job.pruner)
        except Interrupted as stop:
            sys.exit(stop.exit_code)
        except Exception as error:
            return str(error) if isinstance(error, LehrError) else f"{type(error).__name__}: {error}"
        finally:
            sys.stderr = stderr
    return None
