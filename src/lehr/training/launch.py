"""Who started this process: torchrun or srun, as one rank of several, or anything else, as the first of its run."""

import functools
import os
from dataclasses import dataclass

import torch.distributed as dist

from lehr.config import Config
from lehr.errors import InputError
from lehr.training import srun
from lehr.training.settings import TrainerSettings
from lehr.values import amount


@dataclass(frozen=True)
class Launch:
    """This process's place among those that `launcher` started."""

    launcher: str
    rank: int
    devices: int
    """Ranks on each node."""
    num_nodes: int
    store: dist.Store | None = None
    """Through which they meet. torch finds torchrun's by itself."""


_of_srun: Launch | None = None


def current() -> Launch | None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        return Launch("torchrun", int(os.environ["RANK"]), devices, int(os.environ["WORLD_SIZE"]) // devices)
    return _of_srun


@functools.cache
def meet_other_tasks() -> None:
    """Every task of srun comes here at the start of work that ranks can share. Other work is done by each alone."""
    global _of_srun
    if current() or not srun.has_other_tasks():
        return
    if (store := srun.meet(int(os.environ["SLURM_PROCID"]))) is not None:
        devices, node, local = srun.tasks_on_each_node(), os.environ["SLURM_NODEID"], os.environ["SLURM_LOCALID"]
        os.environ |= {"NODE_RANK": node, "LOCAL_RANK": local}  # which Lightning reads
        nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
        _of_srun = Launch("srun", int(node) * devices + int(local), devices, nodes, store)


def is_launched() -> bool:
    """Whether the ranks exist already."""
    return current() is not None


def with_launched_ranks(config: Config) -> Config:
    """The config with the launcher's numbers of devices and nodes. One that asks for others is refused."""
    if (launch := current()) is None or not isinstance(config.get("trainer"), dict):
        return config
    launched = {"devices": launch.devices, "num_nodes": launch.num_nodes}
    if isinstance(listed := config["trainer"].get("devices"), list) and len(listed) == launch.devices:
        del launched["devices"]
    for key, value in launched.items():
        if config["trainer"].get(key, 1) not in (1, value, "auto", -1):
            raise InputError(
                f"trainer.{key}={config['trainer'][key]}, but {launch.launcher} started {launch.devices} "
                f"on each of {amount(launch.num_nodes, 'node')}. Start one process for each device."
            )
    return config | {"trainer": config["trainer"] | launched}


def check_nodes(settings: TrainerSettings) -> None:
    if settings.num_nodes > 1 and not is_launched():
        raise InputError(
            f"trainer.num_nodes={settings.num_nodes}: start the command with srun, as one task for each device, "
            "or on each node with torchrun."
        )
