"""A pass over a loop's loaders, in which each batch's step begins a random stream of its own."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pytorch_lightning import Trainer

from lehr.callbacks.exact_resume.loaders import Key, Loaders
from lehr.core import internals, streams


def training_batches(trainer: Trainer, loaders: Loaders, fetch: Callable[[], Any], seed: int) -> Iterator[Any]:
    """What is left of the epoch. The batches that are done are skipped by this call, not by the first `next`."""
    done = internals.batches_done(trainer)
    # A single batch is overfitted with the same draws each time.
    epoch = 0 if trainer.overfit_batches == 1 else trainer.current_epoch  # type: ignore[attr-defined]
    batches = loaders.batches(fetch, (seed, "train", epoch), done)
    if trainer.num_training_batches == float("inf"):
        batches = _looking_ahead(batches, trainer)
    return _seeding_steps(batches, (seed, "step", epoch), done, trainer.lightning_module.device)


def validation_batches(trainer: Trainer, loaders: Loaders, fetch: Callable[[], Any], seed: int) -> Iterator[Any]:
    key = (seed, "val", internals.batches_done(trainer, in_all=True))
    yield from _seeding_steps(loaders.batches(fetch, key), (*key, "step"), 0, trainer.lightning_module.device)


def _seeding_steps(batches: Iterator[Any], key: Key, first: int, device: torch.device) -> Iterator[Any]:
    for number, batch in enumerate(batches, first):
        streams.reseed_all(*key, number, device=device)
        yield batch


def _looking_ahead(batches: Iterator[Any], trainer: Trainer) -> Iterator[Any]:
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        if following is None:
            internals.announce_last_batch(trainer)
        yield batch
