"""Lightning's early stopping, on the run's own monitored metric."""

import pytorch_lightning as pl
from pydantic import NonNegativeFloat, PositiveInt

from lehr.callbacks.base import StepHooks
from lehr.errors import InputError


class EarlyStopping(pl.callbacks.EarlyStopping):
    """Stops after `patience` validations in a row that gain no more than `min_delta`; with None, never."""

    def __init__(self, patience: PositiveInt | None = None, min_delta: NonNegativeFloat = 0.0) -> None:
        super().__init__("")
        self.settings = (patience, min_delta)

    @property
    def state_key(self) -> str:
        return "EarlyStopping"

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        (hooks := StepHooks.of(trainer)).setup(trainer, pl_module, stage)
        (patience, min_delta), run = self.settings, hooks.run
        if patience and not run.monitor:
            raise InputError("early stopping needs a metric to watch. Set monitor.metric.")
        super().__init__(run.monitor or "", min_delta, patience or 0, mode=run.mode, strict=False)
        self.hooks = hooks

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.settings[0]:
            super().on_validation_end(trainer, pl_module)
            if self.wait_count >= self.patience:
                self.hooks.run.stop_reason = f"{self.monitor} did not improve in {self.wait_count} validations"

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Only validations count."""
