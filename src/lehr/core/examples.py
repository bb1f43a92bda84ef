"""The examples behind any training loader, and the inputs and labels in any batch."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils import data

from lehr.core.data import Examples
from lehr.core.loaders import TrainingLoader
from lehr.errors import Unsuited

Field: TypeAlias = int | str
"""A part of a batch or an example, by its place or its name."""

_NAMES_OF_LABELS = ("label", "labels", "target", "targets", "y")
_NAMES_OF_INPUTS = ("input", "inputs", "image", "images", "pixel_values", "x")
_EACH_EXAMPLE_ONCE = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


@dataclass(frozen=True)
class Collated:
    """A DataLoader's dataset, as `Examples`."""

    dataset: Any
    collate: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, indices: Tensor) -> Any:
        if several := getattr(self.dataset, "__getitems__", None):
            return self.collate(several(indices.tolist()))
        return self.collate([self.dataset[index] for index in indices.tolist()])

    def keeps_order(self) -> bool:
        """Whether `collate` leaves the examples in order: some part of a batch is reversed when they are."""
        items = [self.dataset[index] for index in torch.randint(len(self), (32,)).tolist()]
        pairs = zip(*(fields_of(self.collate(each)).values() for each in (items, items[::-1])), strict=True)
        rows = [(one, other) for one, other in pairs if isinstance(one, Tensor) and one.shape[:1] == (32,)]
        return any(one.equal(other.flip(0)) and not one.equal(other) for one, other in rows)


@dataclass(frozen=True)
class Changed:
    """A dataset, or `Examples`, each of whose items passes through `change` with its index or indices."""

    dataset: Any
    change: Callable[[Any, Any], Any]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.change(self.dataset[index], in_batch_order(self.dataset, index))

    def __getattr__(self, name: str) -> Any:
        """A module may read its dataset's attributes through the Trainer."""
        if name.startswith("__") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


def in_batch_order(examples: Examples, indices: Tensor) -> Tensor:
    """The indices in the order of their batch's rows. Examples that sort a batch have a method of this name."""
    return getattr(examples, "in_batch_order", lambda same: same)(indices)


def examples_of(loader: Any) -> Examples:
    if isinstance(loader, TrainingLoader):
        return loader.dataset
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        raise Unsuited("it needs one training DataLoader, over a dataset whose examples have indices.")
    if loader.batch_sampler is None:
        raise Unsuited("it needs single examples, and this DataLoader has batch_size=None.")
    return Collated(loader.dataset, loader.collate_fn)


def replaceable_batch_size(loader: Any) -> int:
    """The loader's batch size, if its sampler takes each example once, and so may be replaced by an instrument's."""
    if isinstance(loader, TrainingLoader):
        if (order := loader.batches.order).is_instruments:
            raise Unsuited("another instrument chooses the batches already.")
        return order.shared_batch_size // order.world_size
    own = loader.sampler if loader.batch_size else loader.batch_sampler
    if type(own) not in _EACH_EXAMPLE_ONCE or len(own) * getattr(own, "num_replicas", 1) < len(loader.dataset):
        raise Unsuited(f"it chooses the batches itself, and would ignore the loader's {type(own).__name__}.")
    return loader.batch_size


def changed(loader: Any, change: Callable[[Any, Any], Any]) -> Any:
    """The loader, one that `examples_of` takes, with its examples passed through `change`."""
    if isinstance(loader, TrainingLoader):
        loader.dataset = loader.batches.examples = Changed(loader.dataset, change)
        return loader
    twin = copy.copy(loader)
    vars(twin).update(dataset=Changed(loader.dataset, change), _iterator=None)
    return twin


def fields_of(batch: Any) -> dict[Field, Any]:
    if isinstance(batch, Mapping):
        return dict(batch)
    if isinstance(batch, tuple | list):
        return dict(zip(getattr(batch, "_fields", range(len(batch))), batch, strict=True))
    return {0: batch}


def with_field(batch: Any, field: Field, value: Any) -> Any:
    fields = fields_of(batch) | {field: value}
    if not isinstance(batch, tuple | list):
        return fields if isinstance(batch, Mapping) else value
    return getattr(batch, "_make", type(batch))(fields.values())


def label_field(batch: Any, asked: Field | None) -> Field:
    """Where a batch's labels are: by default in the part that is named as labels are, or the second of a pair."""
    fields = fields_of(batch)
    usual = [1] if list(fields) == [0, 1] else [name for name in fields if name in _NAMES_OF_LABELS]
    return _one_of(fields, usual if asked is None else [asked], "labels")


def input_field(batch: Any, asked: Field | None) -> Field:
    """Where a batch's inputs are: by default first or, in a mapping, under a usual name or beside the labels."""
    fields = fields_of(batch)
    usual = [name for name in fields if name not in _NAMES_OF_LABELS]
    usual = [name for name in usual if name in _NAMES_OF_INPUTS] or usual if isinstance(batch, Mapping) else usual[:1]
    return _one_of(fields, usual if asked is None else [asked], "inputs")


def _one_of(fields: dict[Field, Any], found: list[Any], key: str) -> Field:
    if len(matches := [name for name in fields if str(name) in map(str, found)]) != 1:  # a command's places are text
        raise Unsuited(
            f"it finds no {key} in a batch, whose parts are {', '.join(map(str, fields))}. "
            f"If one of them holds the {key}, give it as `{key}`."
        )
    return matches[0]
