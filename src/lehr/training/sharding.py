"""A run under FSDP. Its checkpoints hold whole weights, so it is tested and used like any other."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch.distributed as dist

from lehr.core import internals
from lehr.errors import InputError
from lehr.files.atomic import PARTIAL_SUFFIX
from lehr.storage.checkpoints import Checkpoint, save_tensors
from lehr.training import ranks
from lehr.training.components import built
from lehr.training.plan import Plan


def is_asked_for(strategy: Any) -> bool:
    """Whether `strategy` is FSDP. It is a name, a section with a `_target_`, or an object."""
    if isinstance(strategy, str):
        return strategy.startswith("fsdp")
    return any(base.__name__ == "FSDPStrategy" for base in type(built(strategy)).__mro__)


def check(plan: Plan) -> None:
    """Refuse any part that reads or changes weights outside a step, as it would see only this rank's share."""
    parts: dict[str, Any] = {"model": plan.model, "optimizer": plan.optimizer}
    parts |= {f"callbacks.{name}": part for name, part in plan.callbacks.items()}
    needs = [key for key, part in parts.items() if part and _needs_whole_weights(part.cls)]
    if needs:
        raise InputError(f"{needs[0]} needs whole weights, which FSDP shards. Use trainer.strategy=ddp.")


def _needs_whole_weights(cls: type) -> bool:
    return any(getattr(cls, need, False) for need in ("needs_whole_weights", "needs_dense_gradients"))


def strategy_of(lightning: Any, chosen: Any, device_type: str) -> Any:
    """A new FSDP strategy, as each Trainer needs its own. torch shards on the CPU too, though Lightning does not."""
    strategy = lightning.strategies.StrategyRegistry.get(chosen) if isinstance(chosen, str) else copy.copy(chosen)
    if device_type == "cpu":
        internals.shard_on_the_cpu(strategy)
    return strategy


@contextmanager
def fitting_from(start: Checkpoint | None, folder: Path) -> Iterator[str | None]:
    """The `ckpt_path`. FSDP reads it past the `CheckpointIO`, so every rank must see the run's folder."""
    path = folder.absolute() / f".start{PARTIAL_SUFFIX}"
    with ExitStack() as stack:
        if not dist.is_initialized():  # one device needs a group too, and Lightning's would open a port
            meeting = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lehr-")), "ranks")
            stack.enter_context(ranks.joined((str(meeting), 0, 1)))
        if start and dist.get_rank() == 0:
            stack.callback(path.unlink, missing_ok=True)
            save_tensors(start, path)
        yield ranks.share(str(path)) if start else None
