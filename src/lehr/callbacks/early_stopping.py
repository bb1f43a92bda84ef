"""Ends training when the monitored validation metric has stopped improving."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from lehr.callbacks.base import Callback


class EarlyStopping(Callback):
    """Stops after `patience` validations in a row that gain no more than `min_delta`; with None, never."""

    def __init__(self, patience: PositiveInt | None = None, min_delta: NonNegativeFloat = 0.0) -> None:
        self.patience, self.min_delta = patience, min_delta
        self.best: float | None = None
        self.waited = 0

    def on_validated(self, metrics: dict[str, float]) -> None:
        value = metrics[self.run.monitor]
        if self.run.improves(value, self.best, self.min_delta):
            self.best, self.waited = value, 0
        else:
            self.waited += 1
        if self.patience is not None and self.waited >= self.patience:
            self.run.stop_reason = f"{self.run.monitor} did not improve in {self.waited} validations"

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.waited = state_dict["best"], state_dict["waited"]
