"""Slurm's own commands. submitit asks only sacct, which needs a database that not every cluster has."""

import getpass
import logging
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

_ENDS = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class Entry:
    state: str
    reason: str = "None"
    script: Path = Path()

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDS.split()

    def __str__(self) -> str:
        return self.state if self.reason == "None" else f"{self.state} ({self.reason})"


def listing() -> dict[str, Entry] | None:
    """This user's jobs by id, with those that ended in the last minutes. None if Slurm does not answer."""
    flags = ["--noheader", "--all", "--array", "--states=all", f"--user={getpass.getuser()}", "--format=%i|%T|%r|%o"]
    if (text := _run("squeue", *flags)) is None:
        return None
    rows = (line.split("|", 3) for line in text.splitlines())
    return {row[0]: Entry(row[1], row[2], Path(row[3])) for row in rows if len(row) == 4}


def cancel(ids: Iterable[str]) -> None:
    _run("scancel", "--quiet", *ids)


def _run(*command: str) -> str | None:
    """Its output, or None if it fails. It gets no Ctrl-C, nor the user's filters, which would hide jobs."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=variables, process_group=0)
    if done.returncode:
        log.warning("%s failed: %s", command[0], done.stderr.strip())
    return None if done.returncode else done.stdout


@contextmanager
def outside_this_allocation() -> Iterator[None]:
    """A job that is submitted from another would inherit its tasks, cores and memory, and srun would ask for those."""
    names = [name for name in os.environ if name.startswith(("SLURM_", "SRUN_")) and "SLURM_JOB_ID" in os.environ]
    hidden = {name: os.environ.pop(name) for name in names if not name.startswith(_OF_THE_CLUSTER)}
    try:
        yield
    finally:
        os.environ.update(hidden)
