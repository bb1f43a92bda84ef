"""Which examples are in which batch. Nothing here is stored: it is all computed from the batch's number."""

import math

import torch
from torch import Tensor

from lehr.core import streams


class TrainingOrder:
    """An endless run of shuffled epochs, dealt out to the ranks.

    An epoch shows each example once, and may end in a short batch. Only where that batch has fewer examples than
    there are ranks is one shown twice, so that no rank's batch is empty.
    """

    def __init__(self, size: int, batch_size: int, seed: int, rank: int = 0, world_size: int = 1) -> None:
        self.size, self.seed, self.rank, self.world_size = size, seed, rank, world_size
        self.shared_batch_size = batch_size * world_size
        self.batches_per_epoch = math.ceil(size / self.shared_batch_size)
        self._epoch, self._order = -1, torch.empty(0)

    def indices(self, batch_number: int) -> Tensor:
        epoch, position = divmod(batch_number, self.batches_per_epoch)
        if epoch != self._epoch:
            shuffle = streams.generator(self.seed, "order", epoch)
            self._epoch, self._order = epoch, torch.randperm(self.size, generator=shuffle)
        shared = self._order[position * self.shared_batch_size :][: self.shared_batch_size]
        return shared[self.rank % len(shared) :: self.world_size]

    def examples_before(self, batch_number: int) -> int:
        """How many examples all ranks together have seen before this batch."""
        epoch, position = divmod(batch_number, self.batches_per_epoch)
        return epoch * self.size + position * self.shared_batch_size


def evaluation_batches(size: int, batch_size: int, rank: int = 0, world_size: int = 1) -> list[Tensor | None]:
    """This rank's share of the batches that a single process would make.

    No example is repeated to even out the shares. A rank that runs out gets None, so that all take as many turns.
    """
    batches: list[Tensor | None] = list(torch.arange(size).split(batch_size))
    batches += [None] * (-len(batches) % world_size)
    return batches[rank::world_size]
