"""Several processes. Rank 0 alone opens the run's folder, and sends the others all that they need."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from lehr.errors import RunError
from lehr.training import machine
from lehr.training.plan import TrainerSettings

T = TypeVar("T")

_FOLLOWER = "import lehr.startup as s; s.import_lightning(); import lehr.training.follower as f; f.main()"


def is_follower() -> bool:
    """Whether torchrun started this process as a rank other than 0."""
    return machine.launched_by_torchrun() and int(os.environ["RANK"]) > 0


def share(value: T) -> T:
    """Rank 0's value, on every rank."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
    return box[0]


def largest(*values: int) -> list[int]:
    """The largest of each value over the ranks."""
    if not dist.is_initialized():
        return list(values)
    tensor = torch.tensor(values)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


@contextmanager
def joined(address: str = "env://", rank: int = -1, world_size: int = -1) -> Iterator[None]:
    """Membership of the process group; by default, the one that torchrun describes."""
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, address, rank=rank, world_size=world_size)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def leading(settings: TrainerSettings) -> Iterator[None]:
    """Be rank 0 of as many processes as the settings ask for, starting the others unless torchrun has."""
    with ExitStack() as stack:
        followers: list[subprocess.Popen] = []
        if settings.world_size > 1 and machine.launched_by_torchrun():
            stack.enter_context(joined())
        elif settings.world_size > 1:
            address = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lehr-")), "ranks").as_uri()
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
            ranks = range(1, settings.devices)
            followers = [stack.enter_context(_follower(address, rank, settings.devices)) for rank in ranks]
            if not all(follower.stdout and follower.stdout.readline() for follower in followers):
                raise RunError("a process for another rank failed to start.")
            stack.enter_context(joined(address, 0, settings.devices))
        try:
            yield
            share(None)  # no further job
        except RuntimeError as error:
            for rank, follower in enumerate(followers, start=1):
                with suppress(subprocess.TimeoutExpired):
                    raise RunError(f"rank {rank} ended with exit code {follower.wait(timeout=1)}.") from error
            raise


@contextmanager
def _follower(address: str, rank: int, world_size: int) -> Iterator[subprocess.Popen]:
    """It prints a line once it is ready, and ends when its standard input closes, so it never outlives rank 0."""
    command = [sys.executable, "-c", _FOLLOWER, address, str(rank), str(world_size)]
    environment = os.environ | {"LOCAL_RANK": str(rank), "NODE_RANK": "0"}
    pipe = subprocess.PIPE
    # In a session of its own, it hears of a Ctrl-C from rank 0, at the step where all stop.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()
