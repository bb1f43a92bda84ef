"""A real kill at a known step. From outside, one could miss a run that a GPU finishes within a second."""

import os
from typing import Any

import psutil
from pytorch_lightning import Callback, Trainer


class KillAtStep(Callback):
    """The step comes from the environment, so that the killed run and the undisturbed one have one config."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if str(trainer.global_step) == os.environ.get("KILL_AT_STEP"):
            trainer.strategy.barrier()
            psutil.Process().kill()
