"""ComplEx (Trouillon et al. 2016): over complex vectors, a triple scores Re Σᵢ headᵢ · relationᵢ · conj(tailᵢ).

Re(a · conj(b)) is the dot product of a and b as pairs of real numbers.
"""

from torch import Tensor

from lehr.tasks.graph.complex_vectors import conjugate, product
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure


class ComplEx(LinkPredictor):
    measure = Measure.DOT
    is_complex = True

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        return product(anchors, relations if self.reciprocal else conjugate(relations, where=backwards))

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        return product(conjugate(heads), tails) @ relations.T
