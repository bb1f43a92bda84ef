"""Filtered ranks, and the metrics made from them."""

import torch
from torch import Tensor

from lehr.core import Table
from lehr.tasks.graph.graph import KnownAnswers, Questions
from lehr.tasks.graph.measures import Measure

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


def fused_ranks(measure: Measure, queries: Tensor, table: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
    """`filtered_ranks` of `measure.all(queries, table)`, on the CPU."""
    from lehr.tasks.graph.kernels.ranking import rank

    ranks, queries = torch.empty(len(queries), dtype=torch.float64), -queries if measure == Measure.DOT else queries
    rank(queries.contiguous(), table, int(measure), answers.contiguous(), *known, torch.get_num_threads(), ranks)
    return ranks


def rank_sums(ranks: Tensor, questions: Questions, relation_count: int) -> Tensor:
    """(relations, 2 sides, 1 + metrics): the number of questions, then the sum behind each of `METRICS`."""
    ranks = ranks.cpu().double()
    terms = torch.stack([torch.ones_like(ranks), 1 / ranks, ranks, ranks <= 1, ranks <= 3, ranks <= 10], dim=1)
    cells = (2 * questions.relations + questions.asks_head).cpu()
    return terms.new_zeros(2 * relation_count, terms.shape[1]).index_add_(0, cells, terms).view(relation_count, 2, -1)


def means(sums: Tensor) -> dict[str, float]:
    return dict(zip(METRICS, (sums[1:] / sums[0]).tolist(), strict=True))


def by_relation(sums: Tensor, relations: list[str], baseline: Tensor | None = None) -> Table:
    rows = []
    for relation, side in sums[:, :, 0].nonzero().tolist():
        figures = list(means(sums[relation, side]).values())
        figures += [] if baseline is None else [means(baseline[relation, side])["mrr"]]
        count = int(sums[relation, side, 0])
        rows.append((relations[relation], ("tail", "head")[side], count, *(round(each, 6) for each in figures)))
    return Table(("relation", "side", "count", *METRICS, *["baseline_mrr"] * (baseline is not None)), rows)
