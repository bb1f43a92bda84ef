"""Filtered ranks, and the metrics made from them."""

import torch
from torch import Tensor

from lehr.core import Table
from lehr.tasks.graph.graph import KnownAnswers, Questions

METRICS = ("mrr", "mr", "hits@1", "hits@3", "hits@10")


def filtered_ranks(scores: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
    """Each answer's rank among the entities that are not known answers; a tie takes the mean of its ranks.

    NaN never wins: whatever does not score lower or equal is counted as ahead.

    Args:
        scores: (questions, entities), higher is better.
    """
    own = scores.gather(1, answers[:, None])
    rivals = ~known.mask(scores.shape[1]).scatter_(1, answers[:, None], True)
    return 1 + (rivals & ~(scores <= own)).sum(1) + (rivals & (scores == own)).sum(1) / 2


def rank_sums(ranks: Tensor, questions: Questions, relation_count: int) -> Tensor:
    """(relations, 2 sides, 1 + metrics): the number of questions, then the sum behind each of `METRICS`."""
    ranks = ranks.cpu().double()
    terms = torch.stack([torch.ones_like(ranks), 1 / ranks, ranks, ranks <= 1, ranks <= 3, ranks <= 10], dim=1)
    cells = (2 * questions.relations + questions.asks_head).cpu()
    return terms.new_zeros(2 * relation_count, terms.shape[1]).index_add_(0, cells, terms).view(relation_count, 2, -1)


def means(sums: Tensor) -> dict[str, float]:
    return dict(zip(METRICS, (sums[1:] / sums[0]).tolist(), strict=True))


def by_relation(sums: Tensor, relations: list[str]) -> Table:
    rows = [
        (relation, side, int(cell[0]), *(round(value, 6) for value in means(cell).values()))
        for relation, cells in zip(relations, sums, strict=True)
        for side, cell in zip(("tail", "head"), cells, strict=True)
        if cell[0] > 0
    ]
    return Table(("relation", "side", "count", *METRICS), rows)
