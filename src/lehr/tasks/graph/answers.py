"""The best answers to questions, by id and for many at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from lehr.tasks.graph.evaluation import Evaluator, scores_of
from lehr.tasks.graph.graph import Questions
from lehr.tasks.graph.measures import Measure
from lehr.tasks.graph.scoring import Scorer

Ask: TypeAlias = Literal["score", "tail", "head", "relation", "near"]

GIVEN: dict[Ask, tuple[str, ...]] = {
    "score": ("head", "relation", "tail"),
    "tail": ("head", "relation"),
    "head": ("relation", "tail"),
    "relation": ("head", "tail"),
    "near": ("near",),
}
"""What each kind of question names."""

_MOST_SCORES_AT_ONCE = 2**22


class Best(NamedTuple):
    """Each is (questions, k), the best first. A score of −∞ is no answer."""

    ids: Tensor
    scores: Tensor
    known: Tensor | None


@dataclass
class Answers:
    """Answers questions by id. It caches what it derives from the weights, so make another once they have changed."""

    model: Scorer
    evaluator: Evaluator

    def labels(self, part: str) -> list[str]:
        return self.model.graph.relations if part == "relation" else self.model.graph.entities

    def columns(self, ask: Ask) -> list[str]:
        if ask == "score":
            return ["score", *["plausible"] * (self._thresholds is not None)]
        return ["label", "score", *["known"] * (ask != "near")]

    @torch.no_grad()
    def rows(self, ask: Ask, given: Tensor, k: int) -> list[list[tuple]]:
        """For each row of ids in the order of `GIVEN`, its answers, as the cells of `columns`."""
        if ask == "score":
            scores = scores_of(self.model, given)
            verdicts = [] if self._thresholds is None else [scores > self._thresholds[given[:, 1]]]
            return [[cells] for cells in zip(*(each.tolist() for each in (scores, *verdicts)), strict=True)]
        labels, rows = self.labels(ask), []
        for part in given.split(max(1, _MOST_SCORES_AT_ONCE // len(labels))):
            best = self._best(ask, part.to(self._table.device), min(k, len(labels)))
            for row in zip(*(each.tolist() for each in best if each is not None), strict=True):
                found = [(labels[i], *cells) for i, *cells in zip(*row, strict=True)]
                rows.append([cells for cells in found if cells[1] != -torch.inf])
        return rows

    def are_known(self, triples: Tensor) -> Tensor:
        """Whether each is a fact of any split."""
        questions = Questions.of(triples, torch.zeros_like(triples[:, 0], dtype=torch.bool))
        return self.evaluator.facts.search(questions, triples[:, 2:])[:, 0]

    def _best(self, ask: Ask, given: Tensor, k: int) -> Best:
        if ask == "near":
            return self._neighbours(given[:, 0], k)
        if ask == "relation":
            return self._relations(given[:, 0], given[:, 1], k)
        anchors, relations = given.unbind(1) if ask == "tail" else given.unbind(1)[::-1]
        questions = Questions(anchors, relations, torch.full_like(anchors, ask == "head", dtype=torch.bool), anchors)
        scores = self.model.score_all(self.model.queries(questions), self._table)
        is_left_out = ~self._has_loops.to(scores.device)[relations]
        scores[is_left_out, anchors[is_left_out]] = -torch.inf
        scores, ids = scores.topk(k)
        return Best(ids, scores, self.evaluator.facts.search(questions, ids))

    def _relations(self, heads: Tensor, tails: Tensor, k: int) -> Best:
        model = self.model
        if type(model).score_relations is Scorer.score_relations:  # its `score` may depend on the entities' ids
            every = (torch.stack([heads, torch.full_like(heads, r), tails], 1) for r in range(model.relation_count))
            scores = torch.stack(list(map(model, every)), dim=1)
        else:
            relations = model.all_relations()[: model.relation_count]
            scores = model.score_relations(self._table[heads], relations, self._table[tails])
        scores, ids = scores.topk(k)
        triples = torch.stack(torch.broadcast_tensors(heads[:, None], ids, tails[:, None]), dim=2)
        return Best(ids, scores, self.are_known(triples.flatten(0, 1)).view_as(ids))

    def _neighbours(self, entities: Tensor, k: int) -> Best:
        scores = self._nearness.all(self._points[entities], self._points)
        scores, ids = scores.scatter_(1, entities[:, None], -torch.inf).topk(k)
        return Best(ids, scores, None)

    @property
    def _table(self) -> Tensor:
        return self.model.entities.weight

    @cached_property
    def _points(self) -> Tensor:
        """A dot product favours long vectors, so neighbours are found by the cosine."""
        return nn.functional.normalize(self._table) if self._nearness == Measure.DOT else self._table

    @property
    def _nearness(self) -> Measure:
        return self.model.measure if isinstance(self.model.measure, Measure) else Measure.DOT

    @cached_property
    def _has_loops(self) -> Tensor:
        """For each relation, whether it joins an entity to itself somewhere in training."""
        heads, relations, tails = self.model.graph.train.unbind(1)
        return relations[heads == tails].bincount(minlength=self.model.relation_count) > 0

    @cached_property
    def _thresholds(self) -> Tensor | None:
        return self.evaluator.thresholds(self.model)
