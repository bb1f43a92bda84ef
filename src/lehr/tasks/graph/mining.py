"""Hard negatives: score many without a gradient, and train on a few of them, drawn as the softmax weighs them.

The few are weighted so that the sampled softmax keeps its value and, in expectation, its gradient. That saves two of
the three matrix products.
"""

import math

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply
from lehr.tasks.graph.graph import Questions
from lehr.tasks.graph.negatives import Candidates
from lehr.tasks.graph.scoring import Scorer


def hardest(model: Scorer, questions: Questions, candidates: Candidates, count: int, temperature: float) -> Candidates:
    """In place of the shared candidates, `count` of them for each question."""
    own, shared, usable, log_weights = candidates
    queries, table = model.queries(questions).detach(), model.entities.weight.detach()
    logits = model.score_all(queries, table.index_select(0, shared))
    places, log_chances = resample(logits, usable[:, own.shape[1] :], count, temperature)
    is_drawn, (of_own, of_shared) = log_chances.isfinite(), log_weights.split([own.shape[1], len(shared)], dim=1)
    of_drawn = (of_shared[0, places] - math.log(count) - log_chances).where(is_drawn, 0)
    return Candidates(
        torch.cat([own, shared[places]], dim=1),
        shared[:0],
        torch.cat([usable[:, : own.shape[1]], is_drawn], dim=1),
        torch.cat([of_own.expand(len(own), -1), of_drawn], dim=1),
    )


def resample(scores: Tensor, usable: Tensor, count: int, temperature: float) -> tuple[Tensor, Tensor]:
    """(batch, count) columns drawn from each row's softmax, and their log probabilities; not finite for an empty row.

    The draws are evenly spaced along the cumulative sum, from one random start, which varies less than free ones.
    """
    points = (torch.rand(len(scores), 1, device=scores.device) + torch.arange(count, device=scores.device)) / count
    if fused_kernels_apply(scores):
        from lehr.tasks.graph.kernels.resampling import resample

        places, log_chances = torch.empty(points.shape, dtype=torch.int64), torch.empty_like(points)
        given = scores.contiguous(), usable.contiguous(), points, temperature, torch.get_num_threads()
        resample(*given, places, log_chances)
        return places, log_chances
    log_chances = (scores.float() / temperature).where(usable, -torch.inf).log_softmax(1)
    # In integers, since a cumulative sum of floats is not deterministic on a GPU.
    ends = (log_chances.exp().nan_to_num() * 2**40).long().cumsum(1)
    places = torch.searchsorted(ends, (points * ends[:, -1:]).long(), right=True).clamp(max=scores.shape[1] - 1)
    return places, log_chances.gather(1, places)
