"""The life of a rank other than 0: receive a job, and do the same work without writing anything."""

import logging
import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from lehr.config import Catalog, Config
from lehr.errors import InputError, LehrError
from lehr.signals import StopRequest, deferring_signals
from lehr.storage.checkpoints import Checkpoint
from lehr.training import fitting, ranks
from lehr.training.assembly import Assembly, assemble
from lehr.training.supervisor import PRUNED


@dataclass(frozen=True)
class Job:
    """To fit and test or, if `split` is given, only to evaluate `checkpoint`, which was trained on `info`."""

    config: Config
    config_folders: list[Path]
    fingerprint: str
    checkpoint: Checkpoint | None
    initial_weights: dict[str, Any] | None = None
    split: Literal["val", "test"] | None = None
    info: dict[str, Any] | None = None

    @classmethod
    def of(cls, assembly: Assembly, catalog: Catalog, checkpoint: Checkpoint | None, **rest: Any) -> "Job":
        return cls(
            assembly.plan.as_config(), catalog.user_folders, assembly.data.splits.fingerprint, checkpoint, **rest
        )


def follow(*membership: Any) -> None:
    """Join the process group, as `ranks.joined` does. Rank 0 sends None when there is no more to do."""
    logging.getLogger("lehr").setLevel(logging.ERROR)
    with deferring_signals() as request, ranks.joined(*membership):
        while (job := ranks.share(cast(Job | None, None))) is not None:
            _do(job, request)


def _do(job: Job, request: StopRequest) -> None:
    assembly = assemble(job.config, Catalog(job.config_folders), job.info)
    if assembly.data.splits.fingerprint != job.fingerprint:
        raise InputError("this rank's data differs from rank 0's.")
    if job.initial_weights is not None:
        assembly.task.load_state_dict(job.initial_weights)
    if job.split is not None:
        assert job.checkpoint is not None
        fitting.evaluate(assembly, job.checkpoint, job.split)
    elif fitting.fit(assembly, job.checkpoint, request, recorder=None) != PRUNED:
        fitting.evaluate(assembly, ranks.share({}), "test")


def _end_with_rank_zero() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    address, rank, world_size = sys.argv[1:]
    print("ready", flush=True)
    os.dup2(2, 1)
    threading.Thread(target=_end_with_rank_zero, daemon=True).start()
    try:
        follow(address, int(rank), int(world_size))
    except (LehrError, RuntimeError):
        time.sleep(3)  # if rank 0 has met the same fault, or caused this one, it reports it and ends this process
        raise
