"""Who started this process: torchrun or srun, as one rank of several, or anything else, as the first of its run."""

import os
from dataclasses import dataclass

from lehr.config import Config
from lehr.errors import InputError
from lehr.training.settings import TrainerSettings


@dataclass(frozen=True)
class Launch:
    """This process's place among those that `launcher` started."""

    launcher: str
    rank: int
    devices: int
    """Ranks on each node."""
    num_nodes: int


def current() -> Launch | None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        return Launch("torchrun", int(os.environ["RANK"]), devices, int(os.environ["WORLD_SIZE"]) // devices)
    return None


def is_launched() -> bool:
    """Whether the ranks exist already."""
    return current() is not None


def with_launched_ranks(config: Config) -> Config:
    """The launcher's layout of ranks is the config's."""
    if (launch := current()) is None or not isinstance(config.get("trainer"), dict):
        return config
    launched = {"devices": launch.devices, "num_nodes": launch.num_nodes}
    for key, value in launched.items():
        if config["trainer"].get(key, 1) not in (1, value, "auto", -1):
            raise InputError(f"trainer.{key}={config['trainer'][key]}, but {launch.launcher} started {value}.")
    return config | {"trainer": config["trainer"] | launched}


def check_nodes(settings: TrainerSettings) -> None:
    if settings.num_nodes > 1 and not is_launched():
        raise InputError(
            f"trainer.num_nodes={settings.num_nodes}: start the command with srun, as one task for each device, "
            "or on each node with torchrun."
        )
