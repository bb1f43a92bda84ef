"""Sets of triples: removing duplicates, finding overlaps, and holding some out."""

import numpy as np
import torch
from torch import Tensor

from lehr.core import streams
from lehr.core.folds import Fold


def codes_of(triples: Tensor, entity_count: int) -> np.ndarray:
    heads, relations, tails = triples.numpy().T
    codes = relations.astype(np.int64)
    for ids in (heads, tails):  # in place, since there may be many millions
        codes *= entity_count
        codes += ids
    return codes


def distinct(triples: Tensor, entity_count: int) -> Tensor:
    """Each triple once, in sorted order, so that the order of a file's rows changes nothing."""
    codes = codes_of(triples, entity_count)
    codes.sort()
    return triples_of(codes[np.diff(codes, prepend=-1) > 0], entity_count)


def triples_of(codes: np.ndarray, entity_count: int) -> Tensor:
    """The inverse of `codes_of`. It overwrites `codes`."""
    result = np.empty((len(codes), 3), np.int64)
    np.divmod(codes, entity_count, codes, result[:, 2])
    np.divmod(codes, entity_count, result[:, 1], result[:, 0])
    return torch.from_numpy(result)


def count_shared(triples: Tensor, others: Tensor, entity_count: int) -> int:
    return int(_are_among(triples, others, entity_count).sum())


def _are_among(triples: Tensor, others: Tensor, entity_count: int) -> np.ndarray:
    """`np.isin` would hash all of `others`, which takes several times as long as sorting them."""
    codes, known = codes_of(triples, entity_count), codes_of(others, entity_count)
    known.sort()
    return known.searchsorted(codes, "right") > known.searchsorted(codes, "left")


def count_unseen(triples: Tensor, train: Tensor, entity_count: int) -> int:
    """How many triples name an entity that no training triple does."""
    seen = np.zeros(entity_count, bool)
    seen[train[:, 0].numpy()] = seen[train[:, 2].numpy()] = True
    return int((~seen[triples[:, ::2].numpy()]).any(1).sum())


def without(triples: Tensor, others: Tensor, entity_count: int) -> Tensor:
    return triples[~torch.from_numpy(_are_among(triples, others, entity_count))]


def hold_out_fold(triples: Tensor, fold: Fold, seed: int) -> tuple[Tensor, Tensor, int]:
    """The training triples, the fold, and how many of the fold's triples stay in training.

    Each relation is spread evenly over the folds. A triple stays if no other fold has an entity or the relation of it.
    """
    table = triples.numpy()
    dealt = fold.holds(len(table), "triples", classes=table[:, 1], seed=seed)
    held = dealt.copy()
    for columns in (table[:, ::2], table[:, 1:2]):
        seen = np.zeros(columns.max() + 1, bool)
        seen[columns[~dealt]] = True
        held &= seen[columns].all(1)
    return triples[~held], triples[held], int(dealt.sum() - held.sum())


def hold_out(triples: Tensor, sizes: list[int], seed: int) -> list[Tensor]:
    """The training triples, then random held-out sets whose entities and relations all still occur in training.

    In a shuffled order, the first triple with each entity or relation stays. If too few others are left, the held-out
    sets shrink in proportion.
    """
    order = torch.randperm(len(triples), generator=streams.generator(seed, "split")).numpy()
    places, stays = np.empty(len(order), np.int32), np.zeros(len(order), bool)
    places[order] = np.arange(len(order))
    for columns in (triples.numpy().T[::2], triples.numpy().T[1:2]):
        first = np.full(columns.max() + 1, len(order), np.int32)
        for ids in columns:
            np.minimum.at(first, ids, places)
        stays[first[first < len(order)]] = True
    free = order[~stays]
    if sum(sizes) > len(free):
        sizes = [max(min(1, len(free) // len(sizes)), size * len(free) // (sum(sizes) + 1)) for size in sizes]
    *held_out, rest = np.split(free, np.cumsum(sizes))
    return [torch.from_numpy(triples.numpy().take(rows, 0)) for rows in (np.append(order[stays], rest), *held_out)]
