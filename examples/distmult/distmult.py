"""DistMult (Yang et al. 2015): a triple scores Σ head · relation · tail.

lehr train --config-dir examples/distmult model=distmult
"""

from torch import Tensor

from lehr.tasks.graph import LinkPredictor


class DistMult(LinkPredictor):
    """The data, negative sampling, losses, filtered ranking, prediction and export all come from the base class."""

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        return anchors * relations  # the score is symmetric, so the direction does not matter

    def score_all(self, queries: Tensor, entities: Tensor) -> Tensor:
        return queries @ entities.mT
