"""The base class of datamodules. A subclass reads its files; order, sharding and workers are handled here."""

import hashlib
import itertools
import json
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lehr.core import streams
from lehr.core.batches import TrainingOrder, evaluation_batches
from lehr.core.results import Media
from lehr.errors import InputError

Info = TypeVar("Info")

HeldOutFraction = Annotated[float, Field(gt=0, lt=0.5)]


class Examples(Protocol):
    """Whatever gives a whole batch for a tensor of indices: a Tensor and a TensorDataset both do."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Tensor, /) -> Any: ...


@dataclass(frozen=True)
class Splits(Generic[Info]):
    """A loaded data set.

    Attributes:
        info: what the task must know of the data (sizes, vocabulary): a dataclass of plain values and tensors.
            The run keeps a copy, so that it can predict without the data.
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


class DataModule(LightningDataModule, ABC, Generic[Info]):
    """A source of examples. Subclasses set `info_type` and write `load`; the constructor must do no work.

    Args:
        batch_size: examples in a batch, for each process.
        eval_batch_size: the same for validation and test; by default `batch_size`.
        num_workers: processes that prepare training batches. They never change the result.
    """

    info_type: ClassVar[type]
    """The class of `Splits.info`. A task takes the data whose `info_type` is its own."""

    splits: Splits[Info]
    seed: int = 0

    def __init__(
        self, batch_size: PositiveInt, eval_batch_size: PositiveInt | None = None, num_workers: NonNegativeInt = 0
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size or batch_size
        self.num_workers = num_workers

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Values that replace some arguments in the run's config; see `Task.settle`."""
        return {}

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

    def robustness(self, measure: Callable[[Examples], float], metric: str) -> Media:
        """Answer `lehr eval RUN robustness=DIR`. `measure` gives the monitored metric on perturbed test examples."""
        raise InputError("robustness= needs data that has perturbations, as images do.")

    def training_order(self, rank: int = 0, world_size: int = 1) -> TrainingOrder:
        return TrainingOrder(len(self.splits.train), self.batch_size, self.seed, rank, world_size)

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        order = self.training_order(self.trainer.global_rank, self.trainer.world_size)
        first_batch = self.trainer.global_step * self.trainer.accumulate_grad_batches
        batches = _Batches(self.splits.train, order.indices, (self.seed, "batch", order.rank))
        return _loader(batches, itertools.count(first_batch), self.num_workers)

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.splits.val)

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.splits.test)

    def _evaluation_loader(self, examples: Examples) -> DataLoader:
        assert self.trainer is not None
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        share = evaluation_batches(len(examples), self.eval_batch_size, rank, world_size)
        numbers = range(rank, len(share) * world_size, world_size)
        batches = _Batches(examples, dict(zip(numbers, share, strict=True)).get, ("evaluation batch",))
        return _loader(batches, numbers, num_workers=0)


@dataclass
class _Batches(Dataset):
    """Batches by number. Each is made in a random stream of its own, so any worker makes the same one."""

    examples: Examples
    indices_of: Callable[[int], Tensor | None]
    stream: tuple[int | str, ...]

    def __getitem__(self, number: int) -> Any:
        if (indices := self.indices_of(number)) is None:
            return None
        streams.reseed(*self.stream, number)
        return self.examples[indices]


def _loader(batches: _Batches, numbers: Iterable[int], num_workers: int) -> DataLoader:
    return DataLoader(
        batches,
        batch_size=None,
        sampler=numbers,
        collate_fn=_unchanged,
        num_workers=num_workers,
        worker_init_fn=_leave_signals_to_the_trainer,
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(worker_id: int) -> None:
    """Terminals and schedulers signal every process of a job, but the trainer needs its workers to end the step."""
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
