"""TransE (Bordes et al. 2013): a relation is a translation, so a triple scores −‖head + relation − tail‖ₚ."""

import importlib
from typing import Any, Literal

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply
from lehr.tasks.graph.distances import all_distances, distances
from lehr.tasks.graph.graph import Graph, KnownAnswers
from lehr.tasks.graph.link_predictor import LinkPredictor


class TransE(LinkPredictor):
    def __init__(self, data: Graph, p: Literal[1, 2] = 1, **shared: Any) -> None:
        super().__init__(data, **shared)
        self.p = p

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        return anchors + relations * (1 - 2 * backwards)

    def score(self, queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        return -distances(queries, table, candidates, self.p)

    def score_all(self, queries: Tensor, entities: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return -all_distances(queries, entities, self.p)
        return -torch.cdist(queries, entities, self.p, compute_mode="donot_use_mm_for_euclid_dist")

    def ranks(self, queries: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
        if not fused_kernels_apply(queries, self.entities.weight):
            return super().ranks(queries, answers, known)
        from lehr.tasks.graph.ranking_kernel import rank

        ranks = torch.empty(len(queries), dtype=torch.float64)
        rank(queries, self.entities.weight, self.p, answers, *known, torch.get_num_threads(), ranks)
        return ranks

    def on_fit_start(self) -> None:
        if self.device.type == "cpu":  # compiled now, so that the first step's time is a step's time
            importlib.import_module("lehr.tasks.graph.distance_kernels")

    def exported_settings(self) -> dict[str, Any]:
        return super().exported_settings() | {"p": self.p}
