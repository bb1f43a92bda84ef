"""The base class of datamodules. A subclass reads its files; order, sharding and workers are handled here."""

import hashlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from pytorch_lightning import LightningDataModule
from torch import Tensor

from lehr import progress
from lehr.core import streams
from lehr.core.batches import TrainingOrder
from lehr.core.folds import Fold, split_dataset
from lehr.core.loaders import EvaluationLoader, TrainingLoader
from lehr.core.rebuilding import RemembersArguments
from lehr.core.results import Media
from lehr.core.sharding import is_sharded
from lehr.errors import InputError

log = logging.getLogger(__name__)

Info = TypeVar("Info")

SPLITS = ("train", "val", "test")

HeldOutFraction = Annotated[float, Field(gt=0, lt=0.5)]
"""The annotation of the share of the data for validation or test: above 0 and below a half."""


class Examples(Protocol):
    """A split's examples: anything with a length that gives a whole batch for a tensor of indices.

    A `Tensor` and a `TensorDataset` both do.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Tensor, /) -> Any: ...


@dataclass(frozen=True)
class _Selection:
    examples: Examples
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor) -> Any:
        return self.examples[self.rows[indices]]


@dataclass(frozen=True)
class Splits(Generic[Info]):
    """A loaded data set.

    Args:
        info: what the task must know of the data (sizes, vocabulary): a dataclass of plain values and tensors.
            The run keeps a copy, so that it can predict without the data.
        train: the training examples.
        val: the validation examples.
        test: the test examples.
        fingerprint: changes whenever the examples do; see `fingerprint`.
        description: a line or two on what was read and how it was split.
        counts: further figures for run.json.
    """

    info: Info
    train: Examples
    val: Examples
    test: Examples
    fingerprint: str
    description: str = ""
    counts: dict[str, int] = field(default_factory=dict)


def fingerprint(*parts: Any) -> str:
    """A short hash of tensors, arrays and JSON values. It depends on the content, not on the file that held it."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor | np.ndarray):
            array = np.ascontiguousarray(part.numpy() if isinstance(part, Tensor) else part)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.data)
        else:
            digest.update(json.dumps(part).encode())
    return digest.hexdigest()[:16]


class DataModule(RemembersArguments, LightningDataModule, ABC, Generic[Info]):
    """A source of examples. Subclasses set `info_type` and write `load`; the constructor must do no work.

    Args:
        batch_size: examples in a batch, for each process.
        eval_batch_size: the same for validation and test; by default `batch_size`.
        num_workers: processes that prepare training batches. They never change the result.
        folds: the number of folds, for cross-validation.
        fold: the one that is held out, from 0.
    """

    info_type: ClassVar[type]
    """The class of `Splits.info`. A task takes the data whose `info_type` is its own."""

    seed: int = 0
    """The seed of the training examples' order. A run sets it to its own."""
    is_the_runs_own = False
    """Whether `load_for` is reading the files that the run trained on, even if they now give other examples."""
    cross_validation: Fold | None = None
    """The fold that is held out, if there is one."""
    _folds_itself = False
    _prepared: tuple[object, Splits[Info]] | None = None
    _training_loader: TrainingLoader | None = None

    def __init__(
        self,
        batch_size: PositiveInt,
        eval_batch_size: PositiveInt | None = None,
        num_workers: NonNegativeInt = 0,
        *,
        folds: int | None = None,
        fold: int | None = None,
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size or batch_size
        self.num_workers = num_workers
        self.cross_validation = Fold.of(folds, fold)

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Choose values for arguments that were left open, as `Task.settle` does."""
        return {}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Do what `settle` does, for a run that exists already; see `Task.settle_as`."""
        return cls.settle(arguments)

    @abstractmethod
    def load(self) -> Splits[Info]:
        """Read and split the data. Raise `InputError` for what the user must mend."""

    def load_for(self, info: Info) -> Splits[Info]:
        """Read this data for a model that was trained on other data, described by `info`.

        A family whose ids depend on the data overrides this, to use the model's own vocabulary.
        """
        splits = self.load()
        if fingerprint(*vars(splits.info).values()) != fingerprint(*vars(info).values()):
            raise InputError(f"this data does not fit the run: it has {splits.info}, and the run has {info}.")
        return splits

    def take_fold(self) -> Fold | None:
        """Give `load` the fold to hold out by itself, so that it can learn its `info` from the other folds alone.

        Returns:
            The fold, or None without cross-validation.
        """
        self._folds_itself = True
        return self.cross_validation

    def folded(self, splits: Splits[Info]) -> Splits[Info]:
        """Apply cross-validation to what `load` gave.

        Unless `load` has called `take_fold`, the fold is cut from the training examples, and is the validation set.
        """
        if (fold := self.cross_validation) is None:
            return splits
        if self._folds_itself:
            if (usual := getattr(type(self), "test_fraction", None)) and usual != self.test_fraction:  # type: ignore[attr-defined]
                log.warning("data.test_fraction does nothing beside data.folds.")
            return splits
        *rows, description = split_dataset(fold, splits.train)
        train, val = (_Selection(splits.train, torch.tensor(each)) for each in rows)
        content, description = fingerprint(splits.fingerprint, val.rows), f"{splits.description}\n{description}".strip()
        return replace(splits, train=train, val=val, fingerprint=content, description=description)

    def stored_splits(self, info: Info) -> Splits[Info] | None:
        """Rebuild a run's examples from its `info`, if that holds them, for when its files no longer give them."""
        return None

    def inspect(self) -> Media:
        """Answer `lehr inspect`: tables of first examples and of checks, and at most one picture."""
        return {}

    def robustness(self, measure: Callable[[Examples], float], metric: str) -> Media:
        """Answer `lehr eval RUN robustness=DIR` with pictures and tables of a metric under perturbations.

        Args:
            measure: gives the monitored metric on perturbed test examples.
            metric: that metric's name.
        """
        raise InputError("robustness= needs data that has perturbations, as images do.")

    def evaluated_at_once(self) -> int:
        """The number of examples in an evaluation batch; by default `eval_batch_size`.

        Signals are answered between batches, so a family whose examples can be slow to measure takes fewer.
        """
        return self.eval_batch_size

    def training_order(self, rank: int = 0, world_size: int = 1) -> TrainingOrder:
        """The order of training: which examples this rank gets in each batch."""
        return TrainingOrder(len(self.splits.train), self.batch_size, self.seed, rank, world_size)

    @cached_property
    def splits(self) -> Splits[Info]:
        """The data, read when it is first needed. `splits.info` is what a task's constructor takes."""
        with progress.showing("Reading the data"):
            return self.folded(self.load())

    def prepare_for(self, module: Any) -> None:
        """Let a task derive its own examples from the splits; see `Task.prepare`. The loaders call this."""
        previous, loaded = self._prepared or (None, self.splits)
        if module is not previous and hasattr(module, "optimizer_recipe"):
            with streams.apart(module.seed, "prepare"):
                self.splits, self._prepared = module.prepare(loaded), (module, loaded)

    def train_dataloader(self) -> TrainingLoader:
        order = self.training_order(*self._place())
        self._training_loader = TrainingLoader(self.splits.train, order, self.num_workers, self.trainer)
        return self._training_loader

    def val_dataloader(self) -> EvaluationLoader:
        rank, world_size = self._place()
        return EvaluationLoader(self.splits.val, self.evaluated_at_once(), rank, world_size, is_sharded(self.trainer))

    def test_dataloader(self) -> EvaluationLoader:
        rank, world_size = self._place()
        return EvaluationLoader(self.splits.test, self.evaluated_at_once(), rank, world_size, is_sharded(self.trainer))

    def teardown(self, stage: Any) -> None:
        if self._training_loader:
            self._training_loader.close()

    on_exception = teardown  # type: ignore[assignment]

    def _place(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks."""
        if self.trainer is None:
            return 0, 1
        self.prepare_for(self.trainer.lightning_module)
        return self.trainer.global_rank, self.trainer.world_size
