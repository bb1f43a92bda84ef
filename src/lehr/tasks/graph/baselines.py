"""What a result must beat to mean anything: the most frequent answers, and a graph with nothing but its degrees."""

import numpy as np
import torch
from torch import Tensor

from lehr.core import streams
from lehr.tasks.graph.graph import Facts, Questions
from lehr.tasks.graph.splitting import codes_of, triples_of

_ROUNDS_OF_SWAPS = 20


class FrequentAnswers:
    """Scores an entity by how often it answers the question's relation and side in training. It ignores the anchor."""

    def __init__(self, train: Tensor, facts: Facts) -> None:
        self.facts, self.entity_count, self.limit = facts, facts.entity_count, len(train) + 1
        questions = Questions.both_sides(train)
        self.pairs, self.counts = self._pairs(facts.directed(questions), questions.answers).unique(return_counts=True)
        # Each key is a group and a count, so a search counts a group's members that are above a given count.
        self.by_relation = (self.pairs // self.entity_count * self.limit + self.counts).sort().values
        asked, answers = facts.codes.cpu() // self.entity_count, facts.answers.cpu()
        firsts = torch.searchsorted(asked, asked)
        self.by_question = (firsts * self.limit + self._count(asked // self.entity_count, answers)).sort().values

    def ranks(self, questions: Questions) -> Tensor:
        """Filtered ranks, with ties at their mean, of questions whose triples are among the facts."""
        firsts = self.facts.answering(questions).starts.cpu()
        relations, answers = self.facts.directed(questions).cpu(), questions.answers.cpu()
        own = self._count(relations, answers)
        above, level = self._above_and_level(self.by_relation, relations, own)
        level = level.where(own > 0, self.entity_count - above)
        known_above, known_level = self._above_and_level(self.by_question, firsts, own)
        return 1 + (above - known_above) + (level - known_level).clamp(min=0) / 2

    def _pairs(self, relations: Tensor, answers: Tensor) -> Tensor:
        return relations * self.entity_count + answers

    def _count(self, relations: Tensor, answers: Tensor) -> Tensor:
        pairs = self._pairs(relations, answers)
        places = torch.searchsorted(self.pairs, pairs).clamp_(max=len(self.pairs) - 1)
        return self.counts[places] * (self.pairs[places] == pairs)

    def _above_and_level(self, keys: Tensor, groups: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        key = groups * self.limit + counts
        level, above, end = torch.searchsorted(keys, torch.stack([key, key + 1, (groups + 1) * self.limit]))
        return end - above, above - level


def shuffled(triples: Tensor, entity_count: int) -> Tensor:
    """Random triples in which every entity is the head, and the tail, of each relation as often as before.

    Triples of one relation swap their tails in pairs, unless that would give a triple twice.
    """
    random = np.random.default_rng(streams.stream_seed("shuffled graph"))
    codes = np.sort(codes_of(triples, entity_count))
    for _ in range(_ROUNDS_OF_SWAPS):
        relations, tails = codes // entity_count**2, codes % entity_count
        order = np.argsort(relations + random.random(len(codes)))[random.integers(2) :]
        pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
        pairs = pairs[relations[pairs[:, 0]] == relations[pairs[:, 1]]]
        swapped = codes[pairs] - tails[pairs] + tails[pairs[:, ::-1]]
        every = np.sort(np.append(codes, swapped))
        is_new = (every.searchsorted(swapped, "right") - every.searchsorted(swapped) == 1).all(1)
        codes[pairs[is_new]] = swapped[is_new]
        codes.sort()
    return triples_of(codes, entity_count)
