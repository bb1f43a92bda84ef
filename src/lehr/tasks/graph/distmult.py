"""DistMult (Yang et al. 2015): a triple scores Σᵢ headᵢ · relationᵢ · tailᵢ.

That is symmetric, so only reciprocal relations let it tell a head from a tail.
"""

from torch import Tensor

from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure


class DistMult(LinkPredictor):
    """A link predictor in which a relation weighs each coordinate of a dot product (Yang et al. 2015).

    A triple scores Σᵢ headᵢ · relationᵢ · tailᵢ. It takes the arguments of `LinkPredictor`.
    """

    measure = Measure.DOT

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The elementwise product of the anchor and the relation."""
        return anchors * relations

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Each relation's dot product with head ∘ tail."""
        return (heads * tails) @ relations.T
