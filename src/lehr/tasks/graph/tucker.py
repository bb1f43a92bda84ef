"""TuckER (Balažević et al. 2019): a triple scores Σ core[j, i, k] · relationⱼ · headᵢ · tailₖ.

All relations share the core, so each needs few numbers of its own. The paper's batch normalisation is left out, which
keeps a triple's score a function of the exported arrays alone.
"""

from typing import Any

from torch import Tensor, nn

from lehr.core.task import BelowOne
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.lookup import new_table, whole
from lehr.tasks.graph.measures import Measure


class TuckER(LinkPredictor):
    """A link predictor in which all relations share one core tensor (Balažević et al. 2019).

    A triple scores Σ `core[j, i, k]` · relationⱼ · headᵢ · tailₖ. `relation_dim` may differ from `dim`.

    Args:
        data: The graph whose entities and relations get vectors.
        dropout: The share of the anchor's vector, and of the query, that is dropped in training.
        **shared: The other arguments of `LinkPredictor`.
    """

    measure = Measure.DOT
    has_relation_dim = True

    def __init__(self, data: Graph, dropout: BelowOne = 0.0, **shared: Any) -> None:
        super().__init__(data, **shared)
        self.dim, self.dropout = self.entities.embedding_dim, nn.Dropout(dropout)
        # As a table, so that its gradient can be sparse where the others' are.
        self.core = new_table(self.relations.embedding_dim, self.dim**2, 1.0, self.sparse_gradients)

    def query(self, anchors: Tensor, relations: Tensor, backwards: Tensor) -> Tensor:
        """The core, contracted with the relation and the anchor."""
        core, pairs = self._core(), (relations[:, :, None] * self.dropout(anchors)[:, None]).flatten(1)
        queries = pairs @ core.flatten(0, 1)
        if not self.reciprocal:
            queries = (pairs @ core.mT.flatten(0, 1)).where(backwards, queries)
        return self.dropout(queries).to(anchors.dtype)

    def score_relations(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """Each relation's dot product with the core, contracted with the head and the tail."""
        with_tails = (tails @ self._core().flatten(0, 1).T).unflatten(1, (-1, self.dim))
        return (with_tails * heads[:, None]).sum(2) @ relations.T

    def exported_arrays(self) -> dict[str, Tensor]:
        """The (relation_dim, dim, dim) core."""
        return {"core": self._core()}

    def _core(self) -> Tensor:
        return whole(self.core).view(-1, self.dim, self.dim)
