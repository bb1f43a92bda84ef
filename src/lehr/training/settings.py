"""The config's `trainer` and `monitor`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytorch_lightning as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StrictFloat

from lehr.config import Catalog, Config
from lehr.config.signatures import Parameter, as_dataclass, parameters_of
from lehr.core import Task
from lehr.errors import InputError, advice, nearest
from lehr.training import gpus
from lehr.training.components import check_nested, class_of, names_code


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
    deterministic: bool | Literal["warn"] | None = None

    @property
    def device_type(self) -> str:
        """ "cpu", "cuda" or "mps". As in Lightning, "gpu" is a Mac's too. "auto" skips a GPU that would fail."""
        if self.accelerator not in ("auto", "gpu"):
            return self.accelerator
        kind = "mps" if gpus.has_mps() else "cuda"
        is_usable = (kind == "mps" or gpus.cuda_count()) and not self.obstacle(kind)
        return kind if self.accelerator == "gpu" or is_usable else "cpu"

    def obstacle(self, kind: str) -> str | None:
        """Why this run cannot use the GPUs of this kind that torch has found."""
        if kind == "cuda" and (found := gpus.cuda_count()):
            return next(filter(None, (gpus.lacks_kernels(i) for i in self._indices(found) if 0 <= i < found)), None)
        if kind == "mps" and gpus.has_mps():
            if self._indices(1) != [0] or self.num_nodes > 1:
                return "a Mac's GPU serves one process only. It needs trainer.devices=1 and trainer.num_nodes=1."
            if str(self.precision).startswith("64"):
                return f"a Mac's GPU has no float64, which trainer.precision={self.precision} needs."
        return None

    @property
    def device_indices(self) -> list[int]:
        """The devices that each node uses."""
        return self._indices(max(1, gpus.cuda_count()) if self.device_type == "cuda" else 1)

    def _indices(self, available: int) -> list[int]:
        if isinstance(self.devices, list):
            return self.devices
        return list(range(available if self.devices in ("auto", -1) else int(self.devices)))

    @property
    def processes(self) -> int:
        """The number of processes on each node."""
        return len(self.device_indices if self.devices in ("auto", -1) else self._indices(1))

    @property
    def world_size(self) -> int:
        return self.processes * self.num_nodes


def checked_trainer(section: Config, is_task: bool, catalog: Catalog) -> tuple[TrainerSettings, Config]:
    """The keys that Lehr acts on, and the others, which go to the Trainer as they are."""
    cls = class_of(section, "trainer", catalog, "Trainer") if "_target_" in section else pl.Trainer
    own, lightnings = parameters_of(TrainerSettings), parameters_of(cls)
    for name in section.keys() - own.keys() - lightnings.keys() - {"_target_"}:
        raise InputError(f"trainer.{name}: no such key.{advice(str(name), own | lightnings, 'trainer.')}")
    settings = as_dataclass(TrainerSettings, {name: value for name, value in section.items() if name in own}, "trainer")
    others = {name: value for name, value in section.items() if name not in own}
    for name, value in others.items():
        if f"trainer.{name}" not in catalog.objects:
            check_nested(value, f"trainer.{name}", catalog)
        if not names_code(value) and name not in ("_target_", "strategy", "profiler", "plugins", "logger", "callbacks"):
            Parameter(lightnings[name].annotation | bool, None).checked(f"trainer.{name}", value)
    if settings.max_epochs and settings.max_epochs % 1 and not is_task:
        raise InputError(f"trainer.max_epochs={settings.max_epochs}: it must be a whole number. Or give max_steps.")
    return settings, others


@dataclass(frozen=True)
class Monitor:
    """The logged metric that chooses the best checkpoint."""

    metric: str | None
    mode: Literal["min", "max"]


def checked_monitor(section: Mapping[str, Any], model: type, callbacks: Iterable[type]) -> Monitor:
    """A task's own metrics are known now. A name that is given to `self.log` is checked once it should be there.

    A callback that adds metrics to a task's says how their names begin, in `metric_prefixes`.
    """
    monitor = as_dataclass(Monitor, section, "monitor")
    known, metric = getattr(model, "metric_names", ()) if issubclass(model, Task) else (), monitor.metric or ""
    kind, _, name = metric.partition("/")
    is_known = name in known or any(name.startswith(getattr(cls, "metric_prefixes", ())) for cls in callbacks)
    is_misspelt = known and not is_known and (model.__module__.startswith("lehr.") or nearest(name, known))
    if kind == "test" or (is_misspelt and (kind == "val" or metric in known)):
        raise InputError(
            f"monitor.metric={metric}: no such validation metric.{advice(metric, (f'val/{n}' for n in known))}"
        )
    if known and (mode := model.metric_modes.get(name, monitor.mode)) != monitor.mode:  # type: ignore[attr-defined]
        raise InputError(f"monitor.metric={metric} needs monitor.mode={mode}, or the worst checkpoint would be kept.")
    return monitor
