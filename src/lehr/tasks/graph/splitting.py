"""Sets of triples: removing duplicates, finding overlaps, and holding some out."""

import numpy as np
import torch
from torch import Tensor

from lehr.core import streams


def codes_of(triples: Tensor, entity_count: int) -> np.ndarray:
    heads, relations, tails = triples.numpy().T
    return (relations * entity_count + heads) * entity_count + tails


def distinct(triples: Tensor, entity_count: int) -> Tensor:
    """Each triple once, in sorted order, so that the order of a file's rows changes nothing."""
    codes = torch.from_numpy(np.sort(codes_of(triples, entity_count))).unique_consecutive()
    return torch.stack([codes // entity_count % entity_count, codes // entity_count**2, codes % entity_count], dim=1)


def count_shared(triples: Tensor, others: Tensor, entity_count: int) -> int:
    return int(np.isin(codes_of(triples, entity_count), codes_of(others, entity_count)).sum())


def count_unseen(triples: Tensor, train: Tensor, entity_count: int) -> int:
    """How many triples name an entity that no training triple does."""
    seen = torch.zeros(entity_count, dtype=torch.bool)
    seen[train[:, ::2].flatten()] = True
    return int((~seen[triples[:, ::2]]).any(1).sum())


def hold_out(triples: Tensor, sizes: list[int], seed: int) -> list[Tensor]:
    """The training triples, then random held-out sets whose entities and relations all still occur in training.

    In a shuffled order, the first triple with each entity or relation stays. If too few others are left, the held-out
    sets shrink in proportion.
    """
    shuffled = triples[torch.randperm(len(triples), generator=streams.generator(seed, "split"))]
    stays = torch.zeros(len(triples), dtype=torch.bool)
    for ids in (shuffled[:, ::2], shuffled[:, 1:2]):
        rows = torch.arange(len(ids)).repeat_interleave(ids.shape[1])
        first = torch.full((int(ids.max()) + 1,), len(ids)).scatter_reduce_(0, ids.flatten(), rows, "amin")
        stays[first[first < len(ids)]] = True
    free = shuffled[~stays]
    if sum(sizes) > len(free):
        sizes = [max(min(1, len(free) // len(sizes)), size * len(free) // (sum(sizes) + 1)) for size in sizes]
    *held_out, rest = free.split([*sizes, len(free) - sum(sizes)])
    return [torch.cat([shuffled[stays], rest]), *held_out]
