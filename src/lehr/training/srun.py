"""The tasks that srun has started. They meet once, and are the ranks of one run if all have the same command."""

import logging
import os
import re
import socket
import sys
import zlib
from contextlib import suppress
from datetime import timedelta

import psutil
import torch.distributed as dist

from lehr.errors import InputError, RunError
from lehr.loggers import agent
from lehr.processes import SRUN_TASKS

log = logging.getLogger(__name__)

_PATIENCE = timedelta(minutes=10)  # importing torch from a shared disk can take minutes


def has_other_tasks() -> bool:
    """Whether srun started several. Its variables are also set under `srun --pty`, and in jobs that a task submits."""
    if int(os.environ.get(SRUN_TASKS, 1)) == 1 or agent.is_running():
        return False
    with suppress(psutil.Error):  # a container may hide these processes
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return not task.terminal() and ".batch]" not in "".join(psutil.Process(task.ppid()).cmdline())
    return True


def tasks_on_each_node() -> int:
    layout = os.environ["SLURM_STEP_TASKS_PER_NODE"]  # as in 4(x2),3
    if len(counts := {int(part.partition("(")[0]) for part in layout.split(",")}) > 1:
        raise InputError(f"srun put {layout} tasks on the nodes, and each needs as many. Give it --ntasks-per-node.")
    return counts.pop()


def first_host(nodes: str) -> str:
    """The first in a list of Slurm's, such as gpu[07-09,12],big1."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]


def meet(rank: int) -> dist.Store | None:
    """The store that rank 0 keeps; None if the commands differ. When rank 0 ends, it wakes all who wait on it."""
    size, (host, port) = int(os.environ[SRUN_TASKS]), _address()
    if rank == 0:
        log.info("Waiting for all %d of srun's tasks, at %s:%d.", size, host, port)
    try:
        listener = socket.create_server((host if host == "127.0.0.1" else "", port)).detach() if rank == 0 else None
        store = dist.TCPStore(host, port, size, rank == 0, _PATIENCE, master_listen_fd=listener)
        store.set(f"command/{rank}", ascii(sys.orig_argv[1:]))
        commands = {store.get(f"command/{each}") for each in range(size)}
        store.set(f"read/{rank}", "")
        store.wait([f"read/{each}" for each in range(size) if rank == 0])  # before it may close the store
    except (OSError, dist.DistError) as error:
        raise RunError(
            f"srun's {size} tasks could not meet at {host}:{port}: {str(error).splitlines()[0]}\n"
            f"Set MASTER_ADDR or MASTER_PORT to another place. If this task is to work alone, unset {SRUN_TASKS}."
        ) from error
    if len(commands) > 1:
        log.info("srun's tasks have different commands, so each makes a run of its own.")
        return None
    return store


def _address() -> tuple[str, int]:
    is_one_node = os.environ["SLURM_STEP_NUM_NODES"] == "1"
    host = "127.0.0.1" if is_one_node else first_host(os.environ["SLURM_STEP_NODELIST"])
    step = " ".join(os.environ[f"SLURM_{name}"] for name in ("JOB_ID", "STEP_ID", "SRUN_COMM_PORT"))
    port = 15_000 + zlib.crc32(step.encode()) % 15_000  # below those that the system hands out
    return os.environ.get("MASTER_ADDR", host), int(os.environ.get("MASTER_PORT", port))
