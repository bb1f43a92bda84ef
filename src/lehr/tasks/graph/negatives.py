"""Negative sampling: which end of each triple to replace, and with what."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lehr.tasks.graph.graph import Facts, Questions


class Candidates(NamedTuple):
    """The entities to score: (batch, k) of each question's own, the answer first, and (n,) that all share."""

    own: Tensor
    shared: Tensor
    usable: Tensor
    """(batch, k + n), false for a negative that does not count, as one that turned out to be true."""
    log_weights: Tensor
    """(batch or 1, k + n): the logarithm of how many entities a candidate stands for."""


@dataclass(frozen=True)
class Sampler:
    """Draws `count` negatives for each question.

    Attributes:
        facts: if given, a negative that is among them does not count.
        estimates_all: weigh the candidates so that a sum over them is an unbiased estimate of that over all entities.
    """

    entity_count: int
    count: int
    is_shared: bool = False
    uses_anchor: bool = False
    facts: Facts | None = None
    estimates_all: bool = False

    def draw(self, questions: Questions) -> Candidates:
        ends = torch.stack([questions.answers, questions.anchors][: 1 + self.uses_anchor], dim=1)
        if self.is_shared:
            drawn = shared_entities(self.count, self.entity_count, ends.device, self.estimates_all)
            own, shared, rate = ends, drawn, len(drawn) / self.entity_count
        else:
            drawn = other_entities(questions.answers, self.count, self.entity_count)
            own, shared, rate = torch.cat([ends, drawn], 1), ends.new_empty(0), self.count / (self.entity_count - 1)
        of_ends, of_drawn = self._is_false(questions, ends), self._is_false(questions, drawn)
        of_ends[:, 0].fill_(True)
        log_weights = torch.zeros(1, ends.shape[1] + drawn.shape[-1], device=ends.device)
        if self.estimates_all:
            log_weights[:, ends.shape[1] :].fill_(-math.log(rate))
            if self.uses_anchor:  # it is in the sum already
                of_drawn &= _differ(drawn, questions.anchors)
        return Candidates(own, shared, torch.cat([of_ends, of_drawn], dim=1), log_weights)

    def _is_false(self, questions: Questions, candidates: Tensor) -> Tensor:
        return ~self.facts.contains(questions, candidates) if self.facts else _differ(candidates, questions.answers)


def _differ(candidates: Tensor, entities: Tensor) -> Tensor:
    if candidates.is_cpu:  # NumPy compares several times as fast, the more so in 32 bits
        return torch.from_numpy(candidates.int().numpy() != entities.int().numpy()[:, None])
    return candidates != entities[:, None]


def head_probabilities(triples: Tensor, relation_count: int) -> Tensor:
    """For each relation, how often Bernoulli sampling replaces the head (Wang et al. 2014).

    That is tph / (tph + hpt), from the mean tails for a head and heads for a tail. Replacing the end that has few
    true alternatives makes fewer false negatives.
    """
    pairs = ((triples[:, end] * relation_count + triples[:, 1]).unique() for end in (0, 2))
    heads, tails = ((each % relation_count).bincount(minlength=relation_count) for each in pairs)
    return (tails / (heads + tails)).nan_to_num(0.5)


def other_entities(answers: Tensor, count: int, entity_count: int) -> Tensor:
    """(answers, count) ids, each uniform over all entities but its row's answer."""
    draws = torch.randint(entity_count - 1, (len(answers), count), device=answers.device)
    return draws + (draws >= answers[:, None])


def shared_entities(count: int, entity_count: int, device: torch.device, avoid_repeats: bool = False) -> Tensor:
    """(count,) ids for a whole batch; all entities, once each, if as many are asked for."""
    if count >= entity_count:
        return torch.arange(entity_count, device=device)
    if avoid_repeats and entity_count < 20 * count:  # among more, repeats are rare and a permutation is slow
        return torch.randperm(entity_count, device=device)[:count]
    return torch.randint(entity_count, (count,), device=device)
