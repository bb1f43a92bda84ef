"""Several processes. Rank 0 alone opens the run's folder, and sends the others all that they need."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import psutil
import torch
import torch.distributed as dist

from lehr.errors import RunError
from lehr.processes import Worker
from lehr.training import launch
from lehr.training.settings import TrainerSettings

T = TypeVar("T")

Membership: TypeAlias = tuple[str, int, int]
"""The file through which the ranks meet, one's rank, and their number."""


_GROUPS = itertools.count()


def is_follower() -> bool:
    """Whether torchrun or srun started this process as a rank other than 0. Every rank must ask."""
    launch.meet_other_tasks()
    return (launched := launch.current()) is not None and launched.rank > 0


def share(value: T) -> T:
    """Rank 0's value, on every rank."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
    return box[0]


def loopback_interface() -> str | None:
    """The name of the interface at 127.0.0.1, which differs between systems."""
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(each.address == "127.0.0.1" for each in found)), None)


@contextmanager
def joined(membership: Membership | None = None) -> Iterator[None]:
    """Membership of the process group; by default, the one that the launcher describes."""
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    if membership:
        (path, rank, size), nodes = membership, 1
        store: dist.Store = dist.FileStore(path, size)
    else:
        launched = launch.current()
        assert launched is not None
        rank, size, nodes = launched.rank, launched.devices * launched.num_nodes, launched.num_nodes
        # The launcher's store outlives a group, whose addresses a later one must not find there.
        store = dist.PrefixStore(f"lehr/{next(_GROUPS)}", launched.store or next(dist.rendezvous("env://"))[0])
    if nodes == 1 and (interface := loopback_interface()):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def leading(settings: TrainerSettings, follow: Callable[[Membership], str | None]) -> Iterator[None]:
    """Be rank 0 of as many processes as the settings ask for. Unless a launcher has, start the others in `follow`.

    Lightning would start them by running the whole command again, which a notebook or a sweep's job cannot do.
    """
    with ExitStack() as stack:
        followers: list[Worker] = []
        if settings.world_size > 1 and launch.is_launched():
            stack.enter_context(joined())
        elif (size := settings.world_size) > 1:
            path = str(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lehr-")), "ranks"))
            for rank in range(1, size):
                followers.append(Worker(follow, (path, rank, size)))
                stack.callback(followers[-1].kill)
            stack.enter_context(joined((path, 0, size)))
        try:
            yield
            share(None)  # no further job
            for follower in followers:
                follower.process.join(timeout=30)
        except RuntimeError as error:
            for rank, follower in enumerate(followers, start=1):
                follower.process.join(timeout=1)
                if follower.process.exitcode is not None and (fault := follower.result()):
                    raise RunError(f"rank {rank} failed: {fault}") from error
            raise
