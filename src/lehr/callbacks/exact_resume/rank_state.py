"""What one rank holds between two batches that Lightning's checkpoint lacks."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import Sampler

from lehr.callbacks.exact_resume.attributes import decode, encode
from lehr.callbacks.exact_resume.loaders import Loaders, linked
from lehr.callbacks.exact_resume.module_state import ModuleState
from lehr.core import internals
from lehr.core.sharding import is_sharded


class RankState:
    """The state of the module, of the loaders, of `self.log` and of the loggers."""

    def __init__(self, trainer: Trainer, module: LightningModule) -> None:
        self.trainer, self.module = trainer, ModuleState(module)
        self.train, self.val = Loaders(trainer.global_rank), Loaders(trainer.global_rank)
        self.is_inside_epoch = False

    def enter_epoch(self) -> None:
        """A resumed epoch is entered from its start, so inside one the training loaders are saved as they are now."""
        self._epoch_start, self.is_inside_epoch = self.train.capture(), True

    def capture(self, before_validation: bool) -> dict[str, Any]:
        trainer, is_inside = self.trainer, self.is_inside_epoch
        is_last = before_validation and internals.epoch_is_complete(trainer)
        has_gradients = not trainer.lightning_module.automatic_optimization or (is_inside and is_accumulating(trainer))
        return {
            "module": self.module.capture(has_gradients and not is_sharded(trainer)),
            "logging": encode(internals.logging_state(trainer)),
            "loggers": [logger.state_dict() for logger in self._stateful_loggers()],
            "train": self._epoch_start if is_inside and not is_last else self.train.capture(),
            "val": self.val.capture(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        trainer = self.trainer
        if "module" in state:  # a checkpoint from before ExactResume has only its place
            self.module.restore(state["module"])
            internals.restore_logging(trainer, decode(state["logging"], trainer.lightning_module.device))
            self.train.restore(state["train"])
            self.val.restore(state["val"])
        for part in linked(*self.train.originals) if not self.is_inside_epoch else ():
            if isinstance(part, Sampler) and hasattr(part, "set_epoch"):
                part.set_epoch(trainer.current_epoch)  # as Lightning had, before the last epoch's state came back
        for logger, position in zip(self._stateful_loggers(), state.get("loggers", ()), strict=False):
            logger.load_state_dict(position)

    def _stateful_loggers(self) -> list[Any]:
        """A logger with `state_dict` and `load_state_dict` can forget what it was told after the checkpoint."""
        return [logger for logger in self.trainer.loggers if hasattr(type(logger), "load_state_dict")]


def is_accumulating(trainer: Trainer) -> bool:
    """Whether the batches so far have left gradients that no step has used yet."""
    return internals.batches_done(trainer) % trainer.accumulate_grad_batches != 0
