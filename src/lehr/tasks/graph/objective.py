"""What a training step minimises: the contrast with negatives, and the two optional terms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lehr.tasks.graph import lookup, losses
from lehr.tasks.graph.contrast import Contrast
from lehr.tasks.graph.graph import Questions
from lehr.tasks.graph.measures import Measure
from lehr.tasks.graph.negatives import Candidates
from lehr.tasks.graph.scoring import Scorer


@dataclass(frozen=True)
class Objective:
    """contrast + n3 · N3(head, relation, tail) + relation_prediction · −log p(relation | head, tail)"""

    contrast: Contrast
    n3: float = 0.0
    relation_prediction: float = 0.0

    def losses(self, model: Scorer, questions: Questions, candidates: Candidates) -> dict[str, Tensor]:
        own, shared = candidates.own, candidates.shared
        if model.fused_measure() in (Measure.L1, Measure.MODULI):  # no matrix product gives these
            own, shared = torch.cat([own, shared.expand(len(own), -1)], dim=1), shared[:0]
        table, own, (anchors, answers, shared) = lookup.for_step(
            model.entities, own, questions.anchors, questions.answers[: None if self._has_terms else 0], shared
        )
        rows, backwards = model.directed(questions)
        relations = model.constrained(model.relations(rows))
        queries = model.query(anchors, relations, backwards)
        if (measure := model.fused_measure(queries)) is not None:
            contrast = self.contrast.fused(measure, queries, table, shared, candidates._replace(own=own))
        else:
            scores = [model.score(queries, table, own), *([model.score_all(queries, shared)] if len(shared) else [])]
            contrast = self.contrast.of_scores(torch.cat(scores, dim=1), candidates)

        terms, loss = {}, contrast
        if self.n3:
            cubes = [losses.n3(vectors, model.is_complex) for vectors in (anchors, relations, answers)]
            terms["n3"] = torch.stack(cubes).sum()
            loss = loss + self.n3 * terms["n3"]
        if self.relation_prediction:  # Chen et al. 2021
            if not model.reciprocal:
                anchors, answers = answers.where(backwards, anchors), anchors.where(backwards, answers)
            logits = model.score_relations(anchors, model.all_relations(), answers) / self.contrast.temperature
            terms["relation_loss"] = -logits.log_softmax(1).gather(1, rows[:, None]).mean()
            loss = loss + self.relation_prediction * terms["relation_loss"]
        return {"loss": loss} | ({"entity_loss": contrast} if terms else {}) | terms

    @property
    def _has_terms(self) -> bool:
        return bool(self.n3 or self.relation_prediction)
