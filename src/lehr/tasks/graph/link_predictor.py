"""An embedding model of a graph as a task. It holds the settings, and hands each job to the part that does it."""

import importlib
import logging
from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from lehr.core import Media, Splits, Task, Totals
from lehr.errors import InputError
from lehr.tasks.graph import evaluation, mining, negatives, ranking
from lehr.tasks.graph.answering import Answering
from lehr.tasks.graph.contrast import Contrast, LossName
from lehr.tasks.graph.export import write_model
from lehr.tasks.graph.graph import Facts, Graph, Questions
from lehr.tasks.graph.lookup import new_table
from lehr.tasks.graph.objective import Objective
from lehr.tasks.graph.reading import in_ids_of
from lehr.tasks.graph.splitting import count_shared

log = logging.getLogger(__name__)

_MOST_ENTITIES_UPDATED_DENSELY = 100_000
_USUAL_MARGIN = 6.0


class LinkPredictor(Answering, Task):
    """The base class of models that give a graph's entities and relations vectors, and rank the answers to questions.

    A subclass writes `query`, and names the `measure` by which candidates are compared with it. The defaults here are
    those of Python; a config such as `model=complex` sets others.

    Args:
        data: The graph whose entities and relations get vectors.
        dim: The size of an entity's vector. In a complex model it counts complex numbers.
        loss: `margin`, `self_adversarial`, `cross_entropy`, or `sampled_softmax`, which estimates the full softmax.
        margin: The margin of the `margin` and `self_adversarial` losses. It may follow a schedule.
        temperature: What scores are divided by in every softmax. It may follow a schedule.
        negatives: How many negatives are drawn for each triple.
        side_choice: How the end to replace is chosen: `uniform`, or `bernoulli` as in Wang et al. (2014).
        filter_negatives: Ignore a negative that is a training triple.
        shared_negatives: Draw one set of negatives for the whole batch.
        anchor_negative: Also use the entity that was kept as a negative, which helps with symmetric relations.
        reciprocal: Learn a second vector for each relation, to predict heads.
        unit_norm: Keep the entities' vectors at length 1.
        init_range: Weights start uniform between minus and plus this; by default 8 / `dim`.
        sparse: Update only the rows that a batch uses; by default, above 100,000 entities.
        n3: The weight of the N3 penalty on a triple's three vectors (Lacroix et al. 2018).
        relation_prediction: The weight of a second loss, for telling the relation from the head and the tail.
        relation_dim: The size of a relation's vector, in a model that lets it differ from `dim`.
        hard_negatives: Train on only this many of the shared negatives, drawn by their scores. It needs
            `sampled_softmax` and `shared_negatives`.
        frequency_baseline: Also measure `baseline_mrr`, the MRR of each relation's most frequent answers.
    """

    info_type = Graph
    needs_whole_weights = True
    schedulable = ("margin", "temperature")
    metric_names = evaluation.METRICS

    def __init__(
        self,
        data: Graph,
        dim: PositiveInt = 128,
        loss: LossName = "self_adversarial",
        margin: NonNegativeFloat = _USUAL_MARGIN,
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
        n3: NonNegativeFloat = 0.0,
        relation_prediction: NonNegativeFloat = 0.0,
        relation_dim: PositiveInt | None = None,
        hard_negatives: PositiveInt | None = None,
        frequency_baseline: bool = False,
    ) -> None:
        super().__init__()
        if relation_dim not in (None, dim) and not self.has_relation_dim:
            raise InputError(f"model.relation_dim: in {type(self).__name__}, a relation has the size of an entity.")
        if hard_negatives and not (shared_negatives and loss == "sampled_softmax"):
            raise InputError("model.hard_negatives needs model.loss=sampled_softmax and model.shared_negatives=true.")
        self.graph, self.evaluator = data, evaluation.Evaluator(data, frequency_baseline)
        self.loss, self.margin, self.temperature = loss, margin, temperature
        self.n3, self.relation_prediction, self.hard_negatives = n3, relation_prediction, hard_negatives
        self.negatives, self.side_choice, self.anchor_negative = negatives, side_choice, anchor_negative
        self.filter_negatives, self.shared_negatives = filter_negatives, shared_negatives
        self.reciprocal, self.unit_norm = reciprocal, unit_norm
        self.entity_count, self.relation_count = len(data.entities), len(data.relations)
        sparse = self.entity_count > _MOST_ENTITIES_UPDATED_DENSELY if sparse is None else sparse
        bound, numbers, directions = init_range or 8 / dim, 1 + self.is_complex, 1 + reciprocal
        self.sparse_gradients = sparse
        self.entities = new_table(self.entity_count, numbers * dim, bound, sparse)
        self.relations = new_table(directions * self.relation_count, numbers * (relation_dim or dim), bound, sparse)
        self._normalise_entities()

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        """Hide one end of each of (batch, 3) triples, draw negatives for it, and return the loss and its terms."""
        chances: Tensor | float = 0.5
        if self.side_choice == "bernoulli":
            self._head_probabilities = self._head_probabilities.to(batch.device)
            chances = self._head_probabilities[batch[:, 1]]
        questions = Questions.of(batch, torch.rand(len(batch), device=batch.device) < chances)
        sampler = negatives.Sampler(
            self.entity_count,
            self.negatives,
            is_shared=self.shared_negatives,
            uses_anchor=self.anchor_negative,
            facts=self._training_facts if self.filter_negatives else None,
            estimates_all=self.loss == "sampled_softmax",
        )
        candidates = sampler.draw(questions)
        if self.hard_negatives:
            candidates = mining.hardest(self, questions, candidates, self.hard_negatives, self.temperature)
        objective = Objective(Contrast(self.loss, self.margin, self.temperature), self.n3, self.relation_prediction)
        return objective.losses(self, questions, candidates)

    def on_fit_start(self) -> None:
        if self.margin != _USUAL_MARGIN and self.loss not in ("margin", "self_adversarial"):
            log.warning("model.margin does nothing with model.loss=%s.", self.loss)
        if self.temperature != 1 and self.loss == "margin" and not self.relation_prediction:
            log.warning("model.temperature does nothing with model.loss=margin.")
        if self.device.type == "cpu":  # compiled now, so that the first step's time is a step's time
            importlib.import_module("lehr.tasks.graph.kernels.contrast")

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._normalise_entities()

    def tally(self, batch: Tensor) -> Totals:
        """Sums of the filtered ranks of both ends of (batch, 3) triples, by relation and side."""
        return self.evaluator.tally(self, batch)

    def validation_step(self, batch: Any, batch_idx: int) -> Totals:
        """Thresholds need all of a split at once, so the first batch brings the whole split's accuracy."""
        is_first = batch_idx == self.global_rank == 0 and self.graph.val_false is not None
        totals = super().validation_step(batch, batch_idx)
        return totals | self.evaluator.classify(self, self.trainer.testing) if is_first else totals

    def metrics(self, totals: Totals) -> dict[str, float]:
        """MRR, mean rank and Hits@1, 3 and 10; and `baseline_mrr` and `accuracy` where they are measured."""
        return self.evaluator.metrics(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        """A table of the metrics by relation, and a map of the entities' vectors."""
        from lehr.tasks.graph.pictures import embedding_map

        return {
            "by_relation": ranking.by_relation(totals["sums"], self.graph.relations, totals.get("baseline")),
            "embeddings": embedding_map(self.entities.weight.detach(), self.graph),
        }

    def export(self, folder: Path) -> None:
        """Write the vectors as `.npy` files, the labels as text, and the settings as `model.json`."""
        thresholds = self.evaluator.thresholds(self)
        write_model(self, folder, None if thresholds is None else thresholds.numpy())

    def vocabulary(self) -> object:
        """The labels of the entities and of the relations."""
        return self.graph.entities, self.graph.relations

    def row_names(self, data: Graph) -> dict[str, Sequence[Hashable]]:
        """The label of each row of the two tables of vectors, by which `init_from` matches them."""
        inverses = [("inverse", name) for name in data.relations]
        return {"entities.weight": data.entities, "relations.weight": [*data.relations, *inverses]}

    def leak(self, data: Graph, trained_on: Graph) -> str | None:
        """Say how many held-out triples of `data` are training triples of `trained_on`; None if none is."""
        seen = in_ids_of(data, trained_on.entities, trained_on.relations, {"train": trained_on.train})["train"]
        test, val = (count_shared(part, seen, len(data.entities)) for part in (data.test, data.val))
        found = f"{test:,} of the {len(data.test):,} test triples and {val:,} of the {len(data.val):,} for validation"
        return found if test or val else None

    @torch.no_grad()
    def _normalise_entities(self) -> None:
        if not (self.unit_norm and (weight := self.entities.weight).requires_grad):
            return
        if weight.grad is not None and weight.grad.is_sparse:
            moved = weight.grad.coalesce().indices()[0]
            weight[moved] = nn.functional.normalize(weight[moved])
        else:
            nn.functional.normalize(weight, out=weight)

    @cached_property
    def _training_facts(self) -> Facts:
        return Facts(self.graph.trained_on, self.entity_count, self.relation_count)

    @cached_property
    def _head_probabilities(self) -> Tensor:
        return negatives.head_probabilities(self.graph.train, self.relation_count)
