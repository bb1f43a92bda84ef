"""Giving a module a checkpoint's weights, outside a resume."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lehr.callbacks import ScheduledValues
from lehr.callbacks.exact_resume import STATE_KEY
from lehr.callbacks.exact_resume.module_state import ModuleState
from lehr.callbacks.instrument import Instrument
from lehr.callbacks.scheduling import callback_numbers
from lehr.core.internals import around_strategy_setup, take_place
from lehr.errors import InputError
from lehr.storage.checkpoints import Checkpoint
from lehr.training.plan import Plan


def load_weights(module: LightningModule, weights: dict[str, Any]) -> None:
    """Load a state dict. If it has layers that the module lacks, the module's `setup` is first asked to make them."""
    try:
        if weights.keys() - module.state_dict().keys():
            with torch.inference_mode(False):
                module.setup("fit")
                module.to(module.device)
    except Exception as error:
        raise InputError(f"the module makes layers in `setup`, which fails without its Trainer: {error}") from error
    try:
        module.load_state_dict(weights, module.strict_loading)
    except RuntimeError as error:
        raise InputError(f"the checkpoint does not fit this model:\n{str(error).splitlines()[1].strip()}") from error


def restore(module: LightningModule, plan: Plan, checkpoint: Checkpoint) -> None:
    """Give a module a checkpoint's weights, and the values that its schedules had at that step."""
    module.on_load_checkpoint(checkpoint := dict(checkpoint))
    load_weights(module, checkpoint["state_dict"])
    names = plan.schedules.keys() - callback_numbers({key: part.cls for key, part in plan.callbacks.items()}).keys()
    schedules = ScheduledValues({name: plan.schedules[name].build() for name in names})
    schedules.end_at(schedule_length(checkpoint))
    schedules.apply(module, checkpoint["global_step"])


def schedule_length(checkpoint: Checkpoint) -> int:
    """The `total_steps` that a run found for the schedules which have none in its config."""
    return checkpoint.get("callbacks", {}).get(ScheduledValues.__name__, {}).get("length") or 0


class Starting(Callback):
    """Sets a plain module's first weights, after any `setup` of its own that would draw others."""

    def __init__(self, load: Callable[[LightningModule], None]) -> None:
        self.load = load

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        around_strategy_setup(trainer, self._loading(pl_module))

    @contextmanager
    def _loading(self, module: LightningModule) -> Iterator[None]:
        self.load(module)
        yield


class Restoring(Callback):
    """Loads a plain module once its own `setup` has made its layers. Lightning's way would load the callbacks too."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint) -> None:
        self.plan, self.checkpoint, self.handler = plan, checkpoint, signal.getsignal(signal.SIGTERM)

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        if not self.plan.is_task:
            take_place(trainer, self.checkpoint["loops"])
        if (name := type(trainer.datamodule).__qualname__) in self.checkpoint:
            trainer.datamodule.load_state_dict(self.checkpoint[name])

    def on_test_start(self, trainer: Any, pl_module: LightningModule) -> None:
        for each in trainer.callbacks:
            if isinstance(each, Instrument) and each.evaluates and each.state_key in self.checkpoint["callbacks"]:
                each.load_state_dict(self.checkpoint["callbacks"][each.state_key])
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)  # Lightning's own would end the process with exit code 0
        if not self.plan.is_task:
            with torch.inference_mode(False):
                ModuleState(pl_module).restore(self.checkpoint[STATE_KEY][0]["module"] | {"gradients": {}})
                restore(pl_module, self.plan, self.checkpoint)
            (pl_module.on_test_model_eval if trainer.testing else pl_module.on_validation_model_eval)()

    on_validation_start = on_test_start
