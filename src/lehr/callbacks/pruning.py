"""Ending a search's poor trials early."""

from typing import Literal

from pytorch_lightning import Callback, LightningModule, Trainer

from lehr.errors import InputError, Pruned, advice
from lehr.storage.study import CURRENT_TRIAL


class Pruning(Callback):
    """Ends a poor trial of `hydra/sweeper=lehr` early, by asking the search's pruner after each validation.

    Outside such a search it does nothing.

    Args:
        monitor: the logged metric.
        mode: whether its min or its max is best; by default, as for the value that the search optimises.
    """

    def __init__(self, monitor: str, mode: Literal["min", "max"] | None = None) -> None:
        if mode not in ("min", "max", None):
            raise InputError(f"mode={mode}: it must be min or max.")
        self.monitor, self.mode, self.trial = monitor, mode, CURRENT_TRIAL.get()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._report(trainer)

    def _report(self, trainer: Trainer) -> None:
        metrics, trial = trainer.callback_metrics, self.trial if trainer.is_global_zero else None
        if self.monitor not in metrics:
            raise InputError(f"Pruning's monitor={self.monitor}: no such metric.{advice(self.monitor, metrics)}")
        value = float(metrics[self.monitor])
        if trainer.strategy.broadcast(trial and trial.should_prune(place_in_training(trainer), value, self.mode)):
            raise Pruned(f"at step {trainer.global_step}, with {self.monitor} at {value:.4g}")


def place_in_training(trainer: Trainer) -> int:
    """Where trials are compared. Their batch sizes may differ, so epochs count if validation follows them."""
    is_by_epoch = isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1
    return trainer.current_epoch if is_by_epoch else trainer.global_step
