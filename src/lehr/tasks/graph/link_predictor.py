"""What all embedding models of a graph share: negative sampling, losses, filtered ranking, prediction and export."""

import json
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from lehr.core import Media, Prediction, Splits, Table, Task, Totals
from lehr.errors import InputError, advice
from lehr.tasks.graph import losses, negatives, ranking
from lehr.tasks.graph.graph import Facts, Graph, KnownAnswers, Questions
from lehr.tasks.graph.reading import positions, renumbered
from lehr.tasks.graph.splitting import count_shared
from lehr.tasks.graph.tied_lookup import table_and_rows
from lehr.values import name_among

_MOST_SCORES_AT_ONCE = 2**23
_MOST_ENTITIES_UPDATED_DENSELY = 100_000


class LinkPredictor(Task):
    """A subclass writes `query` and `score_all`. conf/model/transe.yaml explains the arguments."""

    info_type = Graph
    needs_whole_weights = True
    schedulable = ("margin", "temperature")
    metric_names = ranking.METRICS

    def __init__(
        self,
        data: Graph,
        dim: PositiveInt = 128,
        loss: Literal["margin", "self_adversarial", "cross_entropy"] = "self_adversarial",
        margin: NonNegativeFloat = 6.0,
        temperature: PositiveFloat = 1.0,
        negatives: PositiveInt = 32,
        side_choice: Literal["uniform", "bernoulli"] = "uniform",
        filter_negatives: bool = False,
        shared_negatives: bool = False,
        anchor_negative: bool = False,
        reciprocal: bool = False,
        unit_norm: bool = False,
        init_range: PositiveFloat | None = None,
        sparse: bool | None = None,
    ) -> None:
        super().__init__()
        self.graph, self.loss, self.margin, self.temperature = data, loss, margin, temperature
        self.negatives, self.side_choice = negatives, side_choice
        self.filter_negatives, self.shared_negatives = filter_negatives, shared_negatives
        self.anchor_negative, self.reciprocal, self.unit_norm = anchor_negative, reciprocal, unit_norm
        self.entity_count, self.relation_count = len(data.entities), len(data.relations)
        bound = init_range or 8 / dim
        self.sparse_gradients = self.entity_count > _MOST_ENTITIES_UPDATED_DENSELY if sparse is None else sparse
        self.entities = self._embedding(self.entity_count, dim, bound)
        self.relations = self._embedding(self.relation_count * (2 if reciprocal else 1), dim, bound)
        self._normalise_entities()

    @abstractmethod
    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The (batch, dim) vectors that candidates are compared with.

        Args:
            anchors, relations: (batch, dim) vectors of the given entity and the relation.
            backwards: (batch, 1), true where the head is asked for and the relation has no reciprocal of its own.
        """

    @abstractmethod
    def score_all(self, queries: Tensor, entities: Tensor) -> Tensor:
        """(…, batch, dim) against (…, n, dim) gives (…, batch, n). Higher is more plausible."""

    def score(self, queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        """(batch, k): each query against its own k rows of the table."""
        return self.score_all(queries[:, None], nn.functional.embedding(candidates, table))[:, 0]

    def ranks(self, queries: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
        size = max(1, _MOST_SCORES_AT_ONCE // self.entity_count)
        parts = zip(*(tensor.split(size) for tensor in (queries, answers, known.starts, known.ends)), strict=True)
        return torch.cat(
            [
                ranking.filtered_ranks(
                    self._scores_of_everyone(part), wanted, KnownAnswers(starts, ends, known.entities)
                )
                for part, wanted, starts, ends in parts
            ]
        )

    def forward(self, triples: Tensor) -> Tensor:
        """(batch,) scores of (batch, 3) ids: head, relation, tail. Higher is more plausible."""
        questions = Questions.of(triples, torch.zeros(len(triples), dtype=torch.bool, device=triples.device))
        return self._scores(questions, questions.answers[:, None])[:, 0]

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        chances: Tensor | float = 0.5
        if self.side_choice == "bernoulli":
            self._head_probabilities = self._head_probabilities.to(batch.device)
            chances = self._head_probabilities[batch[:, 1]]
        questions = Questions.of(batch, torch.rand(len(batch), device=batch.device) < chances)
        ends = torch.stack([questions.answers, questions.anchors][: 1 + self.anchor_negative], dim=1)
        if self.shared_negatives:
            drawn = negatives.shared_entities(self.negatives, self.entity_count, batch.device)
            of_ends, negative = self._shared_scores(questions, ends, drawn)
        else:
            drawn = negatives.other_entities(questions.answers, self.negatives, self.entity_count)
            of_ends, negative = self._scores(questions, torch.cat([ends, drawn], 1)).tensor_split([ends.shape[1]], 1)
        positive = of_ends[:, 0]
        usable = self._usable(questions, drawn)
        if self.anchor_negative:
            negative = torch.cat([negative, of_ends[:, 1:]], dim=1)
            usable = torch.cat([usable, self._usable(questions, ends[:, 1:])], dim=1)
        if self.loss == "margin":
            return {"loss": losses.margin_ranking(positive, negative, usable, self.margin)}
        if self.loss == "self_adversarial":
            return {"loss": losses.self_adversarial(positive, negative, usable, self.margin, self.temperature)}
        return {"loss": losses.cross_entropy(positive, negative, usable, self.temperature)}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._normalise_entities()

    def tally(self, batch: Tensor) -> Totals:
        questions = Questions.both_sides(batch)
        queries = self._queries(self.entities(questions.anchors), questions)
        with torch.autocast(batch.device.type, enabled=False):  # rounded scores would tie
            queries = queries.to(torch.promote_types(queries.dtype, torch.float32))
            ranks = self.ranks(queries, questions.answers, self._facts.answering(questions))
        return {"sums": ranking.rank_sums(ranks, questions, self.relation_count)}

    def metrics(self, totals: Totals) -> dict[str, float]:
        return ranking.means(totals["sums"].sum((0, 1)))

    def media(self, totals: Totals, data: Splits) -> Media:
        from lehr.tasks.graph.pictures import embedding_map

        return {
            "by_relation": ranking.by_relation(totals["sums"], self.graph.relations),
            "embeddings": embedding_map(self.entities.weight.detach(), self.graph),
        }

    def predict(
        self, relation: str, head: str | None = None, tail: str | None = None, k: PositiveInt = 10
    ) -> Prediction:
        """The k most plausible tails of (head, relation, ?), or heads of (?, relation, tail)."""
        if (head is None) == (tail is None):
            raise InputError("give either head= or tail=, and the other is predicted.")
        key, label = ("head", head) if head is not None else ("tail", str(tail))
        anchor, relation_id = (
            _id_of(key, label, self.graph.entities),
            _id_of("relation", relation, self.graph.relations),
        )
        question = Questions.of(torch.tensor([[anchor, relation_id, anchor]]), torch.tensor([head is None]))
        scores = self._scores_of_everyone(self._queries(self.entities(question.anchors), question))[0]
        known = self._facts.answering(question).mask(self.entity_count)[0]
        heads, relations, tails = self.graph.train.unbind(1)
        has_loops = bool(((heads == tails) & (relations == relation_id)).any())
        best = [i for i in scores.argsort(descending=True, stable=True)[: k + 1].tolist() if has_loops or i != anchor]
        rows = [(self.graph.entities[i], float(scores[i]), bool(known[i])) for i in best[:k]]
        known_part = [self.graph.entities[anchor], self.graph.relations[relation_id]]
        title = f"({', '.join([*known_part, '?'] if tail is None else ['?', *known_part[::-1]])})"
        return Prediction(title, Table(("label", "score", "known"), rows))

    def prediction_example(self) -> list[str]:
        head, relation = "France", "borders"
        if head not in self.graph.entities or relation not in self.graph.relations:
            head_id, relation_id, _ = self.graph.test[0].tolist()
            head, relation = self.graph.entities[head_id], self.graph.relations[relation_id]
        return [f"head={head}", f"relation={relation}"]

    def export(self, folder: Path) -> None:
        relations = self.relations.weight.detach().numpy()
        for name, labels, vectors in (
            ("entities", self.graph.entities, self.entities.weight.detach().numpy()),
            ("relations", self.graph.relations, relations[: self.relation_count]),
        ):
            lines = (label.replace("\n", "\\n").replace("\r", "\\r") for label in labels)
            (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="\n")
            np.save(folder / f"{name}.npy", vectors)
        if self.reciprocal:
            np.save(folder / "inverse_relations.npy", relations[self.relation_count :])
        (folder / "model.json").write_text(json.dumps(self.exported_settings(), indent=2) + "\n")

    def vocabulary(self) -> object:
        return self.graph.entities, self.graph.relations

    def row_names(self, data: Graph) -> dict[str, Sequence[Hashable]]:
        inverses = [("inverse", name) for name in data.relations]
        return {"entities.weight": data.entities, "relations.weight": [*data.relations, *inverses]}

    def leak(self, data: Graph, trained_on: Graph) -> str | None:
        ids = positions(trained_on.entities, data.entities), positions(trained_on.relations, data.relations)
        seen = renumbered(trained_on.train, *ids)
        test, val = (count_shared(part, seen[(seen >= 0).all(1)], len(data.entities)) for part in (data.test, data.val))
        found = f"{test:,} of the {len(data.test):,} test triples and {val:,} of the {len(data.val):,} for validation"
        return found if test or val else None

    def exported_settings(self) -> dict[str, Any]:
        """What a reader needs, besides the vectors, to score a triple."""
        return {"model": type(self).__name__, "reciprocal": self.reciprocal}

    def _queries(self, anchors: Tensor, questions: Questions) -> Tensor:
        asks_head = questions.asks_head
        relations = questions.relations + self.relation_count * asks_head if self.reciprocal else questions.relations
        return self.query(anchors, self.relations(relations), (asks_head & (not self.reciprocal))[:, None])

    def _scores(self, questions: Questions, candidates: Tensor) -> Tensor:
        if self.sparse_gradients:
            used, rows = torch.cat([questions.anchors[:, None], candidates], dim=1).unique(return_inverse=True)
            table, anchors, candidates = self.entities(used), rows[:, 0], rows[:, 1:]
        else:
            table, anchors = self.entities.weight, questions.anchors
        table, vectors = table_and_rows(table, anchors)
        return self.score(self._queries(vectors, questions), table, candidates)

    def _shared_scores(self, questions: Questions, own: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        """Each question's scores for its (batch, k) own candidates, and for the (n,) that all share."""
        vectors = self.entities(torch.cat([questions.anchors, own.flatten(), shared]))
        anchors, of_own, of_shared = vectors.split([len(own), own.numel(), len(shared)])
        queries, rows = self._queries(anchors, questions), torch.arange(own.numel(), device=own.device).view_as(own)
        return self.score(queries, of_own, rows), self.score_all(queries, of_shared)

    def _usable(self, questions: Questions, candidates: Tensor) -> Tensor:
        if self.filter_negatives:
            return ~self._training_facts.contains(questions, candidates)
        return candidates != questions.answers[:, None]

    def _embedding(self, count: int, dim: int, bound: float) -> nn.Embedding:
        weights = torch.empty(count, dim).uniform_(-bound, bound)
        return nn.Embedding.from_pretrained(weights, freeze=False, sparse=self.sparse_gradients)

    def _scores_of_everyone(self, queries: Tensor) -> Tensor:
        return self.score_all(queries, self.entities.weight.to(queries.dtype))

    @torch.no_grad()
    def _normalise_entities(self) -> None:
        if not (weight := self.entities.weight).requires_grad:
            return
        if self.unit_norm and weight.grad is not None and weight.grad.is_sparse:
            moved = weight.grad.coalesce().indices()[0]
            weight[moved] = nn.functional.normalize(weight[moved])
        elif self.unit_norm:
            nn.functional.normalize(weight, out=weight)

    @cached_property
    def _facts(self) -> Facts:
        everything = torch.cat([self.graph.train, self.graph.val, self.graph.test])
        return Facts(everything, self.entity_count, self.relation_count)

    @cached_property
    def _training_facts(self) -> Facts:
        return Facts(self.graph.train, self.entity_count, self.relation_count)

    @cached_property
    def _head_probabilities(self) -> Tensor:
        return negatives.head_probabilities(self.graph.train, self.relation_count)


def _id_of(key: str, label: str, labels: list[str]) -> int:
    if (label := name_among(label, labels)) not in labels:
        kind = "relation" if key == "relation" else "entity"
        raise InputError(f"{key}={label}: the graph has no such {kind}.{advice(label, labels)}")
    return labels.index(label)
