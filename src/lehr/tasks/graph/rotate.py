"""RotatE (Sun et al. 2019): a relation turns each complex coordinate, so a triple scores −‖head ∘ relation − tail‖ₚ.

The paper sums the moduli, which is p=1. PyKEEN takes p=2, for which shared negatives are a matrix product.
"""

from typing import Any, Literal

from torch import Tensor

from lehr.tasks.graph.complex import ComplEx
from lehr.tasks.graph.complex_vectors import unit
from lehr.tasks.graph.distances import root
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure


class RotatE(ComplEx):
    """Its query is ComplEx's, since the conjugate of a turn is the turn back."""

    def __init__(self, data: Graph, p: Literal[1, 2] = 2, **shared: Any) -> None:
        super().__init__(data, **shared)
        self.p, self.measure = p, Measure.MODULI if p == 1 else Measure.L2

    def constrained(self, relations: Tensor) -> Tensor:
        return unit(relations)

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        if self.p == 1:
            return LinkPredictor.score_relations(self, heads, relations, tails)
        squares = (heads.square() + tails.square()).sum(1, keepdim=True)  # a turn keeps the head's length
        return -root(squares - 2 * super().score_relations(heads, relations, tails))

    def exported_settings(self) -> dict[str, Any]:
        return super().exported_settings() | {"p": self.p}
