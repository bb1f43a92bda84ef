"""A resumed run goes through the hooks that start a run and an epoch once more. They must not count twice."""

import copy
from typing import Any

from lightning_utilities import apply_to_collection
from pytorch_lightning import Trainer
from torch import Tensor, nn

from lehr.core.sharding import is_sharded


class Replay:
    """Holds the state that Lightning has loaded, to put it back after those hooks."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.loggers = trainer, trainer.loggers
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        weights = _Shards(trainer.lightning_module) if is_sharded(trainer) else trainer.lightning_module
        self.parts: list[Any] = [weights, *schedulers, *trainer.callbacks]  # type: ignore[attr-defined]
        states = [part.state_dict() for part in self.parts]
        self.states, self.versions = copy.deepcopy(states), list(map(_version, states))
        self.optimizers = [optimizer.state_dict() for optimizer in trainer.optimizers]

    def mute_loggers(self) -> None:
        self.trainer.loggers = list(map(_Muted, self.loggers))  # type: ignore[arg-type]

    def unmute_loggers(self) -> None:
        self.trainer.loggers = self.loggers

    def undo(self) -> None:
        self.unmute_loggers()
        now = [_version(part.state_dict()) for part in self.parts]
        for part, state, old, new in zip(self.parts, self.states, self.versions, now, strict=True):
            if old != new or part is self.parts[0]:  # writing to `.data` changes no version
                part.load_state_dict(state)
        for optimizer, state in zip(self.trainer.optimizers, self.optimizers, strict=True):
            optimizer.load_state_dict(state)


def _version(state: Any) -> str:
    return repr(apply_to_collection(state, Tensor, lambda t: t if t.is_sparse else (t.data_ptr(), t._version)))


class _Shards:
    """This rank's part of a module's weights, which needs no other rank to be read or written."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def state_dict(self) -> list[Tensor]:
        return [tensor.detach() for tensor in (*self.module.parameters(), *self.module.buffers())]

    def load_state_dict(self, state: list[Tensor]) -> None:
        for tensor, stored in zip(self.state_dict(), state, strict=True):
            tensor.copy_(stored)


class _Muted:
    def __init__(self, logger: object) -> None:
        self.logger = logger

    def __getattr__(self, name: str) -> Any:
        return getattr(self.logger, name)

    def log_metrics(self, *args: Any, **kwargs: Any) -> None:
        pass
