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

    is_instruments = False
    """Whether an instrument chose this order, so that no other may replace it."""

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


class PoissonOrder(TrainingOrder):
    """Each example is in each step with the same probability, whatever else is. DP-SGD's account rests on that.

    The ranks and the `accumulated` batches of a step each sample a fixed part of the examples.
    """

    is_instruments = True

    def __init__(self, size: int, batch_size: int, seed: int, rank: int, world_size: int, accumulated: int) -> None:
        super().__init__(size, batch_size, seed, rank, world_size)
        self.accumulated, self.sample_rate = accumulated, min(1.0, self.shared_batch_size * accumulated / size)

    def sample(self, batch_number: int) -> Tensor:
        first, parts = batch_number % self.accumulated * self.world_size + self.rank, self.accumulated * self.world_size
        part = torch.arange(min(first, self.size), self.size, parts)
        generator = streams.generator(self.seed, "Poisson", self.rank, batch_number)
        return part[torch.rand(len(part), generator=generator, dtype=torch.float64) < self.sample_rate]

    def indices(self, batch_number: int) -> Tensor:
        """Few modules take an empty batch, so example 0 stands in for one. It must not be learnt from."""
        return sample if len(sample := self.sample(batch_number)) else torch.zeros(1, dtype=torch.int64)


def evaluation_batches(size: int, batch_size: int, rank: int = 0, world_size: int = 1) -> list[Tensor | None]:
    """This rank's share of the batches that a single process would make.

    No example is repeated to even out the shares. A rank that runs out gets None, so that all take as many turns.
    """
    batches: list[Tensor | None] = list(torch.arange(size).split(batch_size))
    batches += [None] * (-len(batches) % world_size)
    return batches[rank::world_size]
