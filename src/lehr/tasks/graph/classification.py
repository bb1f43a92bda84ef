"""Triple classification (Socher et al. 2013): a triple counts as true above its relation's threshold."""

import torch
from torch import Tensor


def thresholds(scores: Tensor, is_true: Tensor, relations: Tensor, relation_count: int) -> Tensor:
    """For each relation, the threshold that classifies the most of these triples rightly.

    Where several do, or the relation has no triples, the nearest to the best common threshold is taken.
    """
    best = _best_intervals(scores, is_true)
    middle = best[len(best) // 2].clamp(scores.min() - 1, scores.max() + 1)
    common = middle.mean()
    chosen = common.repeat(relation_count)
    for relation in relations.unique().tolist():
        low, high = _best_intervals(scores[relations == relation], is_true[relations == relation]).T
        if not ((low <= common) & (common < high)).any():
            # An open interval ends where the scores do, so that not every triple is put on one side.
            options = (low.clamp(min=scores.min() - 1) + high.clamp(max=scores.max())) / 2
            chosen[relation] = options[(options - common).abs().argmin()]
    return chosen


def _best_intervals(scores: Tensor, is_true: Tensor) -> Tensor:
    """(intervals, 2): where between neighbouring scores a threshold makes the fewest mistakes."""
    values, places = scores.unique(return_inverse=True)
    gains = torch.zeros(len(values) + 1, dtype=torch.int64).index_add_(0, places + 1, 1 - 2 * is_true.long()).cumsum(0)
    edges = torch.cat([values.new_tensor([-torch.inf]), values, values.new_tensor([torch.inf])])
    return edges.unfold(0, 2, 1)[gains == gains.max()]
