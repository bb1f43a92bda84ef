"""ComplEx (Trouillon et al. 2016): over complex vectors, a triple scores Re Σᵢ headᵢ · relationᵢ · conj(tailᵢ).

Re(a · conj(b)) is the dot product of a and b as pairs of real numbers.
"""

from torch import Tensor

from lehr.tasks.graph.complex_vectors import conjugate, product
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure


class ComplEx(LinkPredictor):
    """A link predictor with complex vectors, which can tell a relation's direction (Trouillon et al. 2016).

    A triple scores Re Σᵢ headᵢ · relationᵢ · conj(tailᵢ). It takes the arguments of `LinkPredictor`, and `dim` counts
    complex numbers.
    """

    measure = Measure.DOT
    is_complex = True

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The anchor times the relation, or times its conjugate where the head is asked for."""
        return product(anchors, relations if self.reciprocal else conjugate(relations, where=backwards))

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Each relation's dot product with conj(head) ∘ tail."""
        return product(conjugate(heads), tails) @ relations.T
