"""TransE (Bordes et al. 2013): a relation is a translation, so a triple scores −‖head + relation − tail‖ₚ."""

from typing import Any, Literal

from torch import Tensor

from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure


class TransE(LinkPredictor):
    """A link predictor in which a relation is a translation (Bordes et al. 2013).

    A triple scores −‖head + relation − tail‖ₚ.

    Args:
        data: The graph whose entities and relations get vectors.
        p: The norm of the distance, 1 or 2.
        **shared: The other arguments of `LinkPredictor`.
    """

    def __init__(self, data: Graph, p: Literal[1, 2] = 1, **shared: Any) -> None:
        super().__init__(data, **shared)
        self.p, self.measure = p, Measure.L1 if p == 1 else Measure.L2

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The anchor plus the relation, or minus it where the head is asked for."""
        return anchors + relations * (1 - 2 * backwards)

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Minus each relation's distance from tail − head."""
        return self.score_all(tails - heads, relations)

    def exported_settings(self) -> dict[str, Any]:
        """The usual settings, and `p`."""
        return super().exported_settings() | {"p": self.p}
