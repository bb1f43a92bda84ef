"""The check that a model can learn one batch by heart. One that cannot has a fault that more data will not mend."""

import logging
from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.base import Callback

log = logging.getLogger(__name__)


class Overfitting(Callback):
    """Beside `Trainer(overfit_batches=1)`, it says how far the batch's loss fell."""

    def __init__(self) -> None:
        self.first: float | None = None
        self.last: float | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Each step is now an epoch, so a scheduler that counts epochs would end the learning at once."""
        configs = trainer.lr_scheduler_configs
        by_epoch = [each for each in configs if each.interval == "epoch" and pl_module.automatic_optimization]
        for config in by_epoch:
            configs.remove(config)
            for group in config.scheduler.optimizer.param_groups:
                group["lr"] = group.get("initial_lr", group["lr"])
            log.info("%s counts epochs, so it is left out while overfitting.", type(config.scheduler).__name__)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        logged = (v for name, v in trainer.callback_metrics.items() if "loss" in name and not name.startswith("val"))
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if (loss := next(logged, None) if loss is None else loss) is not None:
            self.last = float(loss)
            self.first = self.last if self.first is None else self.first

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        if self.first is None or self.last is None:
            log.warning("training_step neither returns nor logs a loss, so there is no telling whether it overfits.")
            return
        course = f"the loss went from {self.first:.4g} to {self.last:.4g} in {trainer.global_step:,} steps"
        if self.first - self.last > abs(self.first) / 2:
            log.info("On one batch, %s.", course)
        elif len(trainer.optimizers) > 1:
            log.info("On one batch, %s. With several optimizers, as in a GAN, it need not fall.", course)
        else:
            log.warning("On one batch, %s, so it has not halved. Check the rate, the loss and the labels.", course)

    def state_dict(self) -> dict[str, Any]:
        return {"first": self.first, "last": self.last}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.first, self.last = state_dict["first"], state_dict["last"]
