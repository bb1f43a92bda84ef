"""Lightning's callback, with hooks that follow Lehr's optimizer steps and its log."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import pytorch_lightning as pl

from lehr.core import DataModule, Task


@dataclass
class RunState:
    """Where a run stands. Callbacks read it; to end training early, one sets `stop_reason` in `on_validated`."""

    task: Task
    data: DataModule
    max_steps: int
    monitor: str
    mode: Literal["min", "max"]
    step: int = 0
    """Optimizer steps done."""
    examples: int = 0
    """Training examples seen, by all ranks."""
    train_seconds: float = 0.0
    """Time in training steps, without validation and saving."""
    gradient_norm: float = 0.0
    """Of the latest step, before clipping."""
    stop_reason: str | None = None

    def improves(self, value: float, best: float | None, margin: float = 0.0) -> bool:
        """Whether `value` of the monitored metric beats `best` by more than `margin`."""
        return best is None or (value - best if self.mode == "max" else best - value) > margin


class Callback(pl.Callback):
    """Every hook runs on every rank. Return what must survive a resume from `state_dict`."""

    schedulable: ClassVar[tuple[str, ...]] = ()
    """Arguments that may follow a schedule, named CALLBACK_ARGUMENT. Keep each in an attribute of its own name."""

    needs_dense_gradients: ClassVar[bool] = False

    run: RunState
    """Set before any hook is called."""

    def on_step_end(self) -> None:
        """After each optimizer step."""

    def measure(self) -> dict[str, float]:
        """Values for the log, asked for every `trainer.log_every_n_steps` and at the last step."""
        return {}

    def on_validated(self, metrics: dict[str, float]) -> None:
        """After each validation, before its checkpoint is saved. What is added to `metrics` is logged."""

    def on_logged(self, values: dict[str, float]) -> None:
        """After the log has got its line for this step."""
