"""Sharing this machine's GPUs out among the jobs that run side by side."""

import logging
import os
import shutil
import subprocess
from collections import Counter
from itertools import chain, takewhile

from lehr.sweeps.jobs import Job
from lehr.values import Config

log = logging.getLogger(__name__)

VARIABLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    """The names of the GPUs that may be used. nvidia-smi counts them, since torch takes seconds to import."""
    if VARIABLE in os.environ:
        names = map(str.strip, os.environ[VARIABLE].split(","))
        return list(takewhile(lambda name: name and name != "-1", names))  # CUDA stops at one that is no GPU
    if shutil.which("nvidia-smi") is None:
        return []
    lines = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout.splitlines()
    return list(map(str, range(sum(line.startswith("GPU ") for line in lines))))


def wanted_by(trainer: Config) -> int:
    """How many GPUs to give a job: 0 if it needs none, or chooses its own, with a list or by asking for all."""
    devices = trainer.get("devices")
    is_cuda = trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    return devices if is_cuda and type(devices) is int and devices > 0 else 0


class Shares:
    """Which running job has which GPUs."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.taken: dict[int, list[str]] = {}

    def take(self, job: Job, count: int) -> dict[str, str]:
        """The variables that show a job the `count` GPUs that have the fewest jobs."""
        if not 0 < count < len(self.names):
            return {}
        load = Counter(chain.from_iterable(self.taken.values()))
        chosen = self.taken[job.number] = sorted(self.names, key=load.__getitem__)[:count]
        log.info("%s has GPU %s.", job.name, " and ".join(chosen))
        return {VARIABLE: ",".join(chosen)}

    def give_back(self, job: Job) -> None:
        self.taken.pop(job.number, None)
