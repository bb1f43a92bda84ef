"""The life of a rank other than 0: receive a job, and do the same work without writing anything."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import cloudpickle
import torch.distributed as dist

from lehr.config import Catalog, Config
from lehr.errors import InputError, Interrupted, LehrError, RunError
from lehr.signals import StopRequest, deferring_signals
from lehr.storage.checkpoints import Checkpoint
from lehr.training import fitting, ranks
from lehr.training.assembly import Assembly, assemble
from lehr.training.checkpointing import PRUNED
from lehr.training.hydra_job import as_hydra_job
from lehr.training.warm_start import WarmStart


@dataclass(frozen=True)
class Job:
    """To fit and test or, if `split` is given, only to evaluate `checkpoint`, which was trained on `info`."""

    config: Config
    catalog: Catalog
    objects: bytes
    """Those of `lehr.fit`. cloudpickle also carries classes that a notebook has defined."""
    fingerprint: str
    checkpoint: Checkpoint | None
    folder: Path | None = None
    initial_weights: dict[str, Any] | None = None
    warm_start: WarmStart | None = None
    split: Literal["val", "test"] | None = None
    info: dict[str, Any] | None = None


def send(assembly: Assembly, catalog: Catalog, checkpoint: Checkpoint | None, **rest: Any) -> None:
    if assembly.plan.trainer.world_size > 1:
        config, objects = assembly.plan.as_config(), cloudpickle.dumps(catalog.objects)
        ranks.share(Job(config, catalog, objects, assembly.fingerprint, checkpoint, **rest))


def follow(membership: ranks.Membership | None = None) -> str | None:
    """Join the process group, and do rank 0's jobs until it sends None. Return any fault, for rank 0 to report."""
    logging.getLogger("lehr").setLevel(logging.ERROR)
    if membership:
        os.environ |= {"LOCAL_RANK": str(membership[1]), "NODE_RANK": "0"}
        if hasattr(os, "setsid"):
            os.setsid()  # in a session of its own, it hears of a Ctrl-C from rank 0
    try:
        with ranks.joined(membership), deferring_signals() as request:
            while (job := ranks.share(cast(Job | None, None))) is not None:
                with as_hydra_job(job.config, job.catalog):
                    _do(job, request)
    except (LehrError, RuntimeError) as error:
        if membership is None and isinstance(error, dist.DistError):
            raise RunError(f"rank 0 has ended, or cannot be reached: {str(error).splitlines()[0]}") from error
        if membership is None:
            raise
        return None if isinstance(error, Interrupted) else str(error)  # for rank 0 to report, unless it is the cause
    return None


def _do(job: Job, request: StopRequest) -> None:
    catalog = job.catalog
    catalog.objects = cloudpickle.loads(job.objects)
    assembly = assemble(job.config, catalog, job.info)
    if assembly.fingerprint != job.fingerprint:
        raise InputError("this rank's data differs from rank 0's.")
    assembly.warm_start = job.warm_start
    if job.initial_weights is not None:
        assembly.begin_with(job.initial_weights)
    if job.split is not None:
        assert job.checkpoint is not None
        fitting.evaluate(assembly, job.checkpoint, job.split)
        return
    assert job.folder is not None
    assembly.place(job.folder)
    is_tested = assembly.shares_evaluation and assembly.can("test") and assembly.plan.test
    if fitting.fit(assembly, job.checkpoint, request) != PRUNED and is_tested:
        fitting.evaluate(assembly, ranks.share({}), "test")
