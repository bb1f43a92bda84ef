"""Holding out labelled texts so that every split has the labels in the same shares."""

import numpy as np
import torch
from torch import Tensor

from lehr.core import streams
from lehr.errors import InputError


def strata_of(targets: Tensor) -> np.ndarray:
    """Each example's label, its rarest one if it has several, or the tenth that its number lies in."""
    if targets.is_floating_point():
        return np.searchsorted(np.quantile(targets.numpy(), np.linspace(0.1, 0.9, 9)), targets.numpy())
    if targets.ndim == 1:
        return targets.numpy()
    rarity = targets / targets.sum(0).clamp(min=1)
    return rarity.argmax(1).where(targets.any(1), -1).numpy()


def held_out(strata: np.ndarray, groups: np.ndarray, share: float, seed: int, split: str) -> np.ndarray:
    """Whether each example is held out. A group stays whole, and every stratum keeps one group back."""
    _, firsts, owners = np.unique(groups, return_index=True, return_inverse=True)
    order, ranks = _ranked(strata[firsts], seed, split)
    spare = np.flatnonzero(ranks > 0)
    if not len(spare):
        raise InputError("there are too few texts of each label to split into training, validation and test.")
    count = min(len(spare), max(1, round(share * len(firsts))))
    # Even steps through the groups in order of stratum, where the one kept back counts towards its stratum's part.
    sizes = np.unique(strata[firsts], return_counts=True)[1]
    weights = np.repeat(sizes / np.maximum(sizes - 1, 1), sizes)[spare].cumsum()
    chosen = spare[np.searchsorted(weights, (np.arange(count) + 0.5) * weights[-1] / count)]
    return np.isin(owners, order[chosen])


def few_of_each(strata: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Whether each example is among `most` of its stratum. Those for a smaller `most` are among them."""
    order, ranks = _ranked(strata, seed, "few")
    return np.isin(np.arange(len(strata)), order[ranks < most])


def _ranked(strata: np.ndarray, seed: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """An order by stratum that is random within each, and in that order, each one's place in its stratum."""
    shuffled = torch.randperm(len(strata), generator=streams.generator(seed, purpose)).numpy()
    order = shuffled[strata[shuffled].argsort(kind="stable")]
    return order, np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
