"""Judging a model on its graph: filtered ranks beside a baseline's, and triple classification."""

from functools import cached_property

import torch
from torch import Tensor

from lehr.core import Totals
from lehr.tasks.graph import classification, ranking
from lehr.tasks.graph.baselines import FrequentAnswers
from lehr.tasks.graph.graph import Facts, Graph, Questions
from lehr.tasks.graph.scoring import Scorer

METRICS = (*ranking.METRICS, "baseline_mrr", "accuracy")

_MOST_NUMBERS_AT_ONCE = 2**18  # so that the vectors of the triples that are being scored stay in the cache


class Evaluator:
    def __init__(self, graph: Graph, has_baseline: bool) -> None:
        self.graph, self.has_baseline = graph, has_baseline

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.graph.all_triples(), len(self.graph.entities), len(self.graph.relations))

    def tally(self, model: Scorer, triples: Tensor) -> Totals:
        questions = Questions.both_sides(triples)
        queries = model.queries(questions)
        with torch.autocast(triples.device.type, enabled=False):  # rounded scores would tie
            queries = queries.to(torch.promote_types(queries.dtype, torch.float32))
            ranks = {"sums": model.ranks(queries, questions.answers, self.facts.answering(questions))}
        if self.has_baseline:
            ranks["baseline"] = self._baseline.ranks(questions)
        return {name: ranking.rank_sums(each, questions, model.relation_count) for name, each in ranks.items()}

    def metrics(self, totals: Totals) -> dict[str, float]:
        figures = ranking.means(totals["sums"].sum((0, 1)))
        if "baseline" in totals:
            figures["baseline_mrr"] = ranking.means(totals["baseline"].sum((0, 1)))["mrr"]
        return figures | ({"accuracy": float(totals["accuracy"])} if "accuracy" in totals else {})

    def thresholds(self, model: Scorer) -> Tensor | None:
        """Each relation's threshold for a true triple, chosen on the validation triples; None if none is false."""
        if self.graph.val_false is None:
            return None
        triples, is_true = _labelled(self.graph.val, self.graph.val_false)
        return classification.thresholds(scores_of(model, triples), is_true, triples[:, 1], model.relation_count)

    def classify(self, model: Scorer, is_test: bool) -> Totals:
        """The accuracy on a whole split, or nothing if it has no false triples."""
        graph = self.graph
        true, false = (graph.test, graph.test_false) if is_test else (graph.val, graph.val_false)
        if false is None or (thresholds := self.thresholds(model)) is None:
            return {}
        triples, is_true = _labelled(true, false)
        return {"accuracy": ((scores_of(model, triples) > thresholds[triples[:, 1]]) == is_true).double().mean()}

    @cached_property
    def _baseline(self) -> FrequentAnswers:
        return FrequentAnswers(self.graph.trained_on, self.facts)


@torch.no_grad()
def scores_of(model: Scorer, triples: Tensor) -> Tensor:
    """The scores of any number of triples, on the CPU and in float64."""
    weight = model.entities.weight
    scores = torch.empty(len(triples), dtype=torch.float64)
    size = max(1, _MOST_NUMBERS_AT_ONCE // weight.shape[1])
    for part, place in zip(triples.split(size), scores.split(size), strict=True):
        place.copy_(model(part.to(weight.device)).cpu())
    return scores


def _labelled(true: Tensor, false: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([true, false]), torch.arange(len(true) + len(false)) < len(true)
