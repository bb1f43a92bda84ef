"""An embedding model of a graph: its vectors, and the scores that they give."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lehr.core.kernels import fused_kernels_apply
from lehr.errors import InputError
from lehr.tasks.graph import lookup, ranking
from lehr.tasks.graph.graph import Graph, KnownAnswers, Questions
from lehr.tasks.graph.measures import Measure

_MOST_SCORES_AT_ONCE = 2**23


class Scorer(nn.Module, ABC):
    """The scoring half of a link predictor: tables of vectors, and the formula that compares them.

    A model writes `query`, and names the `measure` by which candidates are compared with it. One that writes its own
    `score_all`, and perhaps a quicker `score`, runs in plain torch.
    """

    measure: Measure | None = None
    """How a query is compared with an entity. A model that writes its own `score_all` needs none."""
    is_complex: ClassVar[bool] = False
    """Whether `dim` counts complex numbers. A vector then holds twice as many; see `complex_vectors`."""
    has_relation_dim: ClassVar[bool] = False
    """Whether `query` takes relations of another size than the entities'."""

    graph: Graph
    entities: nn.Embedding
    relations: nn.Embedding
    """With `reciprocal`, the inverses follow the relations."""
    entity_count: int
    relation_count: int
    reciprocal: bool

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "score_relations" not in vars(cls) and not vars(cls).keys().isdisjoint({"query", "score", "score_all"}):
            cls.score_relations = Scorer.score_relations  # type: ignore[method-assign]  # its parent's is another formula

    @abstractmethod
    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The (batch, dim) vectors that candidates are compared with.

        Args:
            anchors: (batch, dim) vectors of the entity that each question gives.
            relations: (batch, dim) vectors of each question's relation.
            backwards: (batch, 1), true where the head is asked for and the relation has no reciprocal of its own.
        """

    def constrained(self, relations: Tensor) -> Tensor:
        """The relations' vectors, from their weights. Override it to impose a constraint, such as unit length."""
        return relations

    def score_all(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Score every query against every entity. Higher is more plausible.

        (…, batch, dim) queries and (…, n, dim) entities give (…, batch, n) scores.
        """
        if not isinstance(self.measure, Measure):
            raise InputError(f"{type(self).__name__} has neither a `measure` nor its own `score_all`.")
        return self.measure.all(queries, entities)

    def score(self, queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        """Score each query against the rows of `table` that its row of the (batch, k) `candidates` names."""
        if isinstance(self.measure, Measure) and (self._overrides("score") or not self._overrides("score_all")):
            return self.measure.own(queries, table, candidates)
        return self.score_all(queries[:, None], nn.functional.embedding(candidates, table))[:, 0]

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Score each head and its tail under each of n relations, as (batch, n). Most models have a quicker way."""
        rows = torch.arange(len(heads), device=heads.device)[:, None]
        queries = (self.query(heads, each.expand(len(heads), -1), rows < 0) for each in relations)
        return torch.cat([self.score(each, tails, rows) for each in queries], dim=1)

    def exported_settings(self) -> dict[str, Any]:
        """What `model.json` must say, besides the exported arrays, for another program to score a triple."""
        return {"model": type(self).__name__, "reciprocal": self.reciprocal}

    def exported_arrays(self) -> dict[str, Tensor]:
        """The weights to export besides the entities' and the relations', by the name of their file."""
        return {}

    def forward(self, triples: Tensor) -> Tensor:
        """Score (batch, 3) triples of ids: head, relation, tail. Higher is more plausible."""
        questions = Questions.of(triples, torch.zeros(len(triples), dtype=torch.bool, device=triples.device))
        table, tails, _ = lookup.for_step(self.entities, triples[:, 2:], triples[:0, 0])
        return self.score(self.queries(questions), table, tails)[:, 0]

    def queries(self, questions: Questions) -> Tensor:
        """Look up the vectors of questions that are given by ids, and return their `query`."""
        rows, backwards = self.directed(questions)
        return self.query(self.entities(questions.anchors), self.constrained(self.relations(rows)), backwards)

    def directed(self, questions: Questions) -> tuple[Tensor, Tensor]:
        """Each question's row among the relations, and `query`'s `backwards`."""
        asks_head = questions.asks_head
        rows = questions.relations + self.relation_count * asks_head if self.reciprocal else questions.relations
        return rows, (asks_head & (not self.reciprocal))[:, None]

    def all_relations(self) -> Tensor:
        """The vectors of all relations, followed by those of their inverses if the model is `reciprocal`."""
        return self.constrained(lookup.whole(self.relations))

    def ranks(self, queries: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
        """Each answer's rank among all entities but the other known answers. A tie takes the mean of its ranks."""
        table = self.entities.weight
        if (measure := self.fused_measure(queries)) is not None:
            return ranking.fused_ranks(measure, queries, table, answers, known)
        size, table = max(1, _MOST_SCORES_AT_ONCE // self.entity_count), table.to(queries.dtype)
        parts = zip(*(tensor.split(size) for tensor in (queries, answers, known.starts, known.ends)), strict=True)
        return torch.cat(
            [
                ranking.filtered_ranks(self.score_all(part, table), wanted, KnownAnswers(starts, ends, known.entities))
                for part, wanted, starts, ends in parts
            ]
        )

    def fused_measure(self, queries: Tensor | None = None) -> Measure | None:
        """The measure, if the kernels can take its place. They check no shapes, so wrong ones are left to torch."""
        table = self.entities.weight
        queries = table if queries is None else queries
        fits = queries.shape[1:] == table.shape[1:] and not (self.measure == Measure.MODULI and table.shape[1] % 2)
        is_measured = not (self._overrides("score") or self._overrides("score_all"))
        return self.measure if fits and is_measured and fused_kernels_apply(queries, table) else None

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Scorer, method)
