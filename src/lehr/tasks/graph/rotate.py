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
    """A link predictor in which a relation rotates each complex coordinate (Sun et al. 2019).

    A triple scores −‖head ∘ relation − tail‖ₚ, and `dim` counts complex numbers. The query is that of `ComplEx`, since
    the conjugate of a rotation is the rotation back.

    Args:
        data: The graph whose entities and relations get vectors.
        p: The distance: 2 for the Euclidean one, or 1 for the paper's sum of moduli.
        **shared: The other arguments of `LinkPredictor`.
    """

    def __init__(self, data: Graph, p: Literal[1, 2] = 2, **shared: Any) -> None:
        super().__init__(data, **shared)
        self.p, self.measure = p, Measure.MODULI if p == 1 else Measure.L2

    def constrained(self, relations: Tensor) -> Tensor:
        """The relations with each complex number scaled to modulus 1, which makes it a rotation."""
        return unit(relations)

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Minus the distance from the head, rotated by each relation, to the tail."""
        if self.p == 1:
            return LinkPredictor.score_relations(self, heads, relations, tails)
        squares = (heads.square() + tails.square()).sum(1, keepdim=True)  # a turn keeps the head's length
        return -root(squares - 2 * super().score_relations(heads, relations, tails))

    def exported_settings(self) -> dict[str, Any]:
        """The usual settings, and `p`."""
        return super().exported_settings() | {"p": self.p}
