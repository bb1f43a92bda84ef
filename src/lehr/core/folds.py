"""Cross-validation: dealing examples into folds. Nothing here depends on a run's seed."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from lehr.core import streams
from lehr.errors import InputError


@dataclass(frozen=True)
class Fold:
    """Number `index`, from 0, of `count` folds."""

    count: int
    index: int

    @classmethod
    def of(cls, folds: int | None, fold: int | None) -> "Fold | None":
        """The fold that `data.folds` and `data.fold` name, or None if neither is set."""
        if folds is None:
            if fold is None:
                return None
            raise InputError(f"data.fold={fold} needs data.folds, the number of folds.")
        if folds < 2:
            raise InputError(f"data.folds={folds}: cross-validation needs 2 folds or more.")
        if fold is None:
            raise InputError(
                f"data.folds={folds} needs data.fold, from 0 to {folds - 1}.\n"
                f"To run them all, add -m 'data.fold=range({folds})'."
            )
        if not 0 <= fold < folds:
            raise InputError(f"data.fold={fold}: with data.folds={folds}, it must be from 0 to {folds - 1}.")
        return cls(folds, fold)

    def __str__(self) -> str:
        return f"Fold {self.index} of {self.count}"

    def require(self, available: int, things: str) -> None:
        if available < self.count:
            raise InputError(f"data.folds={self.count} is more than the number of {things}, which is {available:,}.")

    def holds(
        self,
        size: int,
        things: str,
        classes: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """(size,) whether each example is in this fold. `things` names the examples, or their groups, in an error.

        Args:
            classes: (size,) each class is spread evenly over the folds. A group has the class of its first example.
            groups: (size,) examples with the same value share a fold.
        """
        if groups is None:
            first = owners = np.arange(size)
            sizes = np.ones(size, np.int64)
        else:
            _, first, owners, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        self.require(len(sizes), things)
        kinds = np.zeros(len(sizes), np.int64) if classes is None else classes[first]
        return (_dealt(kinds, sizes, self.count, seed) == self.index)[owners]

    def describe(self, is_the_test: bool) -> str:
        if is_the_test:
            return f"{self} is the test set. Validation is drawn from the other folds."
        return f"{self} is the validation set. All folds have the data's own test set."


def _dealt(classes: np.ndarray, sizes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each group's fold. Largest first, a group goes to the fold with the least of its class, then the least in all."""
    shuffled = torch.randperm(len(sizes), generator=streams.generator(seed, "folds")).numpy()
    order = shuffled[np.lexsort((-sizes[shuffled], classes[shuffled]))]
    folds, totals = np.empty(len(sizes), np.int64), np.zeros(count, np.int64)
    for members in np.split(order, 1 + np.flatnonzero(classes[order[1:]] != classes[order[:-1]])):
        own = np.zeros(count, np.int64)
        for place, group in enumerate(members):
            turns = np.lexsort((totals, own))
            if sizes[group] == 1 and own.min() == own.max():  # from here on the folds simply take turns
                folds[members[place:]] = turns[np.arange(len(members) - place) % count]
                totals += np.bincount(folds[members[place:]], minlength=count)
                break
            folds[group] = turns[0]
            own[turns[0]] += sizes[group]
            totals[turns[0]] += sizes[group]
    return folds


def content_keys(contents: Iterable[bytes]) -> np.ndarray:
    """An integer hash of each content, which is the same on any machine."""
    digests = (hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.fromiter((int.from_bytes(digest, signed=True) for digest in digests), np.int64)


def joined(*keys: np.ndarray) -> np.ndarray:
    """Each example's group, where examples that share any one of these keys belong together."""
    groups = np.arange(len(keys[0]))
    owners = [np.unique(each, return_inverse=True)[1] for each in keys]
    while True:
        before = groups
        for owner in owners:
            lowest = np.full(len(groups), len(groups))
            np.minimum.at(lowest, owner, groups)
            groups = groups[lowest[owner]]
        if np.array_equal(before, groups):
            return groups


def split_dataset(fold: Fold, dataset: Any) -> tuple[list[int], list[int], str]:
    """For a user's own training set: the places to train on, those to validate on, and how they were chosen."""
    classes, groups = _column(dataset, ("targets", "labels")), _column(dataset, ("groups",))
    things = "training examples" if groups is None else "groups of training examples"
    held = fold.holds(len(dataset), things, classes, groups)
    manner = "without regard to class" if classes is None else "by class"
    manner += "" if groups is None else ", with each group kept whole"
    description = (
        f"{fold} is the validation set: {held.sum():,} of the {len(held):,} training examples, dealt {manner}.\n"
        "The data's own validation set is not used."
    )
    return np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist(), description


def _column(dataset: Any, names: Sequence[str]) -> np.ndarray | None:
    """A whole number or a name for each example, if the dataset has them at hand. No example is loaded."""
    if isinstance(dataset, Subset):
        whole = _column(dataset.dataset, names)
        return None if whole is None else whole[np.asarray(dataset.indices, np.int64)]
    candidates = [getattr(dataset, name, None) for name in names]
    candidates += dataset.tensors[1:][::-1] if isinstance(dataset, TensorDataset) and "labels" in names else ()
    for values in candidates:
        if isinstance(values, torch.Tensor):
            values = None if values.is_floating_point() else values.cpu()
        elif isinstance(values, list | tuple) and not all(np.isscalar(value) for value in values):
            continue
        column = np.asarray(values)
        if column.shape == (len(dataset),) and column.dtype.kind in "biuUO":
            return column.astype(str) if column.dtype.kind == "O" else column
    return None
