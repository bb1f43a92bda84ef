"""A `DataModule`'s loaders. Batch n is made from n alone, in a random stream of its own, so nothing needs storing."""

import atexit
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from lehr.core import internals, streams
from lehr.core.batches import TrainingOrder, evaluation_batches
from lehr.signals import ignore_stop_signals

if TYPE_CHECKING:
    from lehr.core.data import Examples


@dataclass
class _Batches(Dataset):
    examples: "Examples"
    order: TrainingOrder

    def __getitem__(self, number: int) -> Any:
        streams.reseed(self.order.seed, "batch", self.order.rank, number)
        return self.examples[self.order.indices(number)]


def epoch_length(order: TrainingOrder, accumulated: int) -> int:
    """Under accumulation an epoch is rounded up to whole steps, and runs on into the next shuffle."""
    return order.batches_per_epoch + -order.batches_per_epoch % accumulated


class _Loader:
    """It has a DataLoader's settings. It is not one, since Lightning would rebuild that with a sampler of its own."""

    batch_size = batch_sampler = None
    drop_last = pin_memory = persistent_workers = False
    num_workers = 0


class TrainingLoader(_Loader):
    """The epoch that its Trainer is in, from the batch that the Trainer is at. Without one, epoch after epoch."""

    def __init__(self, examples: "Examples", order: TrainingOrder, num_workers: int, trainer: Any) -> None:
        self.dataset, self.batches = examples, _Batches(examples, order)
        self.num_workers, self.trainer = num_workers, trainer
        self.length = epoch_length(order, trainer.accumulate_grad_batches if trainer else 1)
        self._epochs, self._coming = itertools.count(), 0
        self.number = 0
        """The number of the latest batch, counted from the start of the run."""
        self._workers: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        if self.trainer is None or not self.trainer.training:
            epoch, done = next(self._epochs), 0
        else:
            epoch = 0 if self.trainer.overfit_batches else self.trainer.current_epoch
            done = internals.batches_done(self.trainer)
        for number in range(epoch * self.length + done, (epoch + 1) * self.length):
            self.number = number
            yield self._from_workers(number) if self.num_workers else self.batches[number]

    def close(self) -> None:
        atexit.unregister(self.close)
        internals.stop_workers(self._workers)
        self._workers = None

    def _from_workers(self, number: int) -> Any:
        """They work ahead across the ends of epochs, so a short epoch never waits for them."""
        if self._workers is None or number != self._coming:
            self.close()
            atexit.register(self.close)  # in case a subclass's `teardown` does not
            options: dict[str, Any] = {"collate_fn": _unchanged, "worker_init_fn": ignore_stop_signals}
            self._workers = iter(
                DataLoader(self.batches, None, sampler=itertools.count(number), num_workers=self.num_workers, **options)
            )
        self._coming = number + 1
        return next(self._workers)


class Padding(NamedTuple):
    """A batch that is computed and not counted, since under FSDP each layer waits for every rank."""

    batch: Any


class EvaluationLoader(_Loader):
    """One rank's share of a split, in which no example is repeated. A short share is filled up with None."""

    def __init__(self, examples: "Examples", batch_size: int, rank: int, world_size: int, pads: bool = False) -> None:
        self.dataset, self.numbers, self.pads = examples, (rank, world_size), pads
        self.share = evaluation_batches(len(examples), batch_size, rank, world_size)

    def __len__(self) -> int:
        return len(self.share)

    def __iter__(self) -> Iterator[Any]:
        for number, indices in zip(itertools.count(*self.numbers), self.share):
            if indices is None:
                yield Padding(self.dataset[torch.zeros(1, dtype=torch.int64)]) if self.pads else None
                continue
            with streams.apart("evaluation batch", number):
                batch = self.dataset[indices]
            yield batch


def _unchanged(batch: Any) -> Any:
    return batch
