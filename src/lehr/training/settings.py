"""The config's `trainer` and `monitor`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StrictFloat


@dataclass(frozen=True)
class TrainerSettings:
    """The keys that Lehr acts on itself; conf/trainer/default.yaml explains each. Any other goes to the Trainer."""

    max_steps: Annotated[int, Field(ge=-1)] = 1000
    max_epochs: PositiveFloat | Literal[-1] | None = None
    val_check_interval: PositiveInt | Annotated[StrictFloat, Field(gt=0, le=1)] | str | dict[str, int] | None = 250
    log_every_n_steps: PositiveInt = 50
    checkpoint_minutes: PositiveFloat = 10
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | list[int] | Literal["auto", -1] = 1
    num_nodes: PositiveInt = 1
    threads: PositiveInt | None = None
    precision: Any = "32-true"
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: NonNegativeFloat | None = None
    detect_anomaly: bool = False
    profile: bool = False

    @property
    def device_type(self) -> str:
        if self.accelerator == "auto":
            return "cuda" if torch.cuda.is_available() else "cpu"
        return "cuda" if self.accelerator == "gpu" else self.accelerator

    @property
    def processes(self) -> int:
        """On each node."""
        if self.devices in ("auto", -1):
            return max(1, torch.cuda.device_count()) if self.device_type == "cuda" else 1
        return len(self.devices) if isinstance(self.devices, list) else int(self.devices)

    @property
    def world_size(self) -> int:
        return self.processes * self.num_nodes


@dataclass(frozen=True)
class Monitor:
    metric: str | None
    mode: Literal["min", "max"]
