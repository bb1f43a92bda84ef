"""A moving average of the weights (Polyak and Juditsky 1992): after each step, a ← decay · a + (1 − decay) · θ."""

from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lehr.callbacks.base import Callback
from lehr.core import Probability


class WeightAverage(Callback):
    """Keeps an exponential moving average of the weights, which validation sees and checkpoints hold as the model.

    So testing, `predict` and `export` use it too. The weights being trained are kept in this callback's state.
    Lightning's `WeightAveraging` starts from the first step's weights, and has a fixed decay.

    Args:
        decay: the share of the average that a step keeps, so it spans about 1 / (1 − decay) steps. It may follow a
            schedule.
    """

    schedulable = ("decay",)
    needs_whole_weights = True

    def __init__(self, decay: Probability = 0.99) -> None:
        self.decay = decay
        self.weights: dict[str, Tensor] = {}
        self.averages: dict[str, Tensor] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self.weights = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.weights:
            self._begin()
        self.averages = {name: average.to(pl_module.device) for name, average in self.averages.items()}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The module is left with the average, as its checkpoints are."""
        self._exchanged(self.averages)
        self.weights = {}

    def on_step_end(self) -> None:
        get_ema_multi_avg_fn(self.decay)(list(self.averages.values()), list(self.weights.values()), 0)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.averages = self._exchanged(self.averages)

    on_validation_epoch_end = on_validation_start

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        names = {id(weight): name for name, weight in self.weights.items()}
        for name, weight in pl_module.named_parameters(remove_duplicate=False):  # a tied weight has several names
            if id(weight) in names:
                checkpoint["state_dict"][name] = self.averages[names[id(weight)]]

    def state_dict(self) -> dict[str, Any]:
        return {name: weight.detach() for name, weight in self.weights.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The module has just been given the average, which it exchanges for the weights being trained."""
        if self.run.task.trainer.state.fn == "fit" and not self.weights:
            self._begin()
            self.averages = self._exchanged(state_dict)

    def _begin(self) -> None:
        self.weights = {name: weight for name, weight in self.run.task.named_parameters() if weight.requires_grad}
        self.averages = {name: weight.detach().clone() for name, weight in self.weights.items()}

    @torch.no_grad()
    def _exchanged(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give the model these values, and return those that it had."""
        before = {name: weight.clone() for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            weight.copy_(values[name])
        return before
