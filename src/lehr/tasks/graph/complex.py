"""ComplEx (Trouillon et al. 2016): over complex vectors, a triple scores Re Σᵢ headᵢ · relationᵢ · conj(tailᵢ).

Re(a · conj(b)) is the dot product of a and b as pairs of real numbers.
"""

from torch import Tensor

from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure, as_complex, as_real


class ComplEx(LinkPredictor):
    measure = Measure.DOT
    is_complex = True

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        factors = as_complex(relations)
        if not self.reciprocal:
            factors = factors.conj().where(backwards, factors)
        return as_real(as_complex(anchors) * factors, like=anchors)

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        return as_real(as_complex(heads).conj() * as_complex(tails), like=heads) @ relations.T
