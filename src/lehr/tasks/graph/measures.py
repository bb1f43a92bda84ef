"""How a query is scored against entities: by a dot product, or by minus a distance. Higher is more plausible."""

from enum import IntEnum

import torch
from torch import Tensor

from lehr.nn.products import linear
from lehr.tasks.graph import distances


class Measure(IntEnum):
    """How a query is compared with an entity: by a dot product, or by minus a distance."""

    DOT = 0
    """The dot product."""
    L1 = 1
    """Minus the sum of the absolute differences."""
    L2 = 2
    """Minus the Euclidean distance."""
    MODULI = distances.MODULI
    """L1 over complex numbers: the sum of the differences' moduli."""

    def own(self, queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        """Score each of (batch, dim) queries against its own k rows of the table, which gives (batch, k)."""
        if self == DOT:
            return (torch.nn.functional.embedding(candidates, table) * queries[:, None]).sum(2)
        return -distances.distances(queries, table, candidates, self)

    def all(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Score (…, batch, dim) queries against all of (…, n, dim) entities, which gives (…, batch, n)."""
        if self == DOT:
            return linear(queries, entities) if entities.ndim == 2 else queries @ entities.mT
        if self != Measure.MODULI and not torch.is_grad_enabled():
            return -torch.cdist(queries, entities, int(self), compute_mode="donot_use_mm_for_euclid_dist")
        if max(queries.ndim, entities.ndim) > 2:
            return -distances.norms(queries[..., None, :] - entities[..., None, :, :], self)
        return -distances.all_distances(queries, entities, self)


DOT, L1, L2, MODULI = map(int, Measure)  # as the kernels take them
