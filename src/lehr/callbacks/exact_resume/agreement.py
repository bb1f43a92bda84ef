"""Ranks hear of a signal, and read their clocks, at different moments. They must all act at the same one."""

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer


def agreed(trainer: Trainer, signal_number: int, flag: bool) -> tuple[int, bool]:
    """The signal that any rank has had, and whether any rank has set the flag."""
    if trainer.world_size == 1:
        return signal_number, flag
    flags = torch.tensor([signal_number, flag], device=trainer.strategy.root_device)
    dist.all_reduce(flags, dist.ReduceOp.MAX)
    signal_number, is_set = flags.tolist()
    return signal_number, bool(is_set)
