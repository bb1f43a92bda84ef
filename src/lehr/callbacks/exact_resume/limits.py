"""What cannot be resumed exactly, found before training."""

import inspect
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from pytorch_lightning import Trainer
from torch.utils import data

from lehr.callbacks.exact_resume.loaders import keeps_state, linked
from lehr.core.internals import lightning_of
from lehr.core.sharding import is_sharded


def fetches_inside_step(trainer: Trainer) -> bool:
    return "dataloader_iter" in inspect.signature(trainer.lightning_module.training_step).parameters


def obstacles(trainer: Any, loaders: list[Any]) -> Iterator[str]:
    """A sentence for each thing that keeps this run from resuming exactly, with its remedy."""
    lightning, strategy = lightning_of(trainer), trainer.strategy
    if is_sharded(trainer):
        if not trainer.lightning_module.automatic_optimization:
            yield "under FSDP, gradients that outlive a batch are not saved. Let each batch end with its steps."
    elif not isinstance(strategy, lightning.strategies.SingleDeviceStrategy) and (
        not isinstance(strategy, lightning.strategies.DDPStrategy) or "DeepSpeed" in type(strategy).__name__
    ):
        yield f"{type(strategy).__name__} is untried. One device, DDP and FSDP are exact."
    elif trainer.world_size > 2 and not getattr(strategy.model, "find_unused_parameters", True):
        yield (
            "DDP regroups its gradients after a process's first step, which changes the sums of three ranks or more. "
            'Use strategy="ddp_find_unused_parameters_true".'
        )
    if trainer.val_check_batch is None:
        yield "val_check_interval is a time, so the steps that validate follow the clock. Give a number of batches."
    if trainer.reload_dataloaders_every_n_epochs > 1:
        yield "a resumed run reloads its loaders at other epochs. Set reload_dataloaders_every_n_epochs to 0 or 1."
    if fetches_inside_step(trainer):
        yield "training_step takes dataloader_iter, so checkpoints are saved between epochs alone. Let it take a batch."
    if any(isinstance(callback, lightning.callbacks.StochasticWeightAveraging) for callback in trainer.callbacks):
        yield "StochasticWeightAveraging does not restore all of its state. WeightAveraging does."
    if any(isinstance(callback, lightning.callbacks.ModelPruning) for callback in trainer.callbacks):
        yield "ModelPruning does not save its masks, so pruned weights grow back after a resume."
    for loader in loaders:
        if isinstance(loader, Iterator):
            yield f"{type(loader).__name__} is an iterator, which cannot go back to an epoch's start. Give an iterable."
        if isinstance(loader, data.DataLoader) and loader.num_workers:
            if not loader.in_order:
                yield "a DataLoader has in_order=False, so the workers' speed decides its order. Leave it True."
            if (
                loader.persistent_workers
                and isinstance(loader.dataset, data.IterableDataset)
                and keeps_state(loader.dataset)
            ):
                yield (
                    f"{type(loader.dataset).__name__} keeps state inside persistent workers, where it cannot be saved. "
                    "Set persistent_workers=False, and tell it the epoch in on_train_epoch_start."
                )


def data_digest(trainer: Trainer, loaders: list[Any]) -> list[float]:
    """The length of an epoch, and which examples any `random_split` gave to training."""
    subsets = (part for part in linked(*loaders) if isinstance(part, data.Subset))
    return [trainer.num_training_batches, *(zlib.crc32(np.array(subset.indices).tobytes()) for subset in subsets)]
