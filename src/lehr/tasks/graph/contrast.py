"""The loss that sets each question's answer against its negatives: from scores, or fused with the scoring."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from lehr.nn.products import product
from lehr.tasks.graph import losses
from lehr.tasks.graph.measures import Measure
from lehr.tasks.graph.negatives import Candidates

LossName: TypeAlias = Literal["margin", "self_adversarial", "cross_entropy", "sampled_softmax"]


@dataclass(frozen=True)
class Contrast:
    loss: LossName
    margin: float
    temperature: float

    def of_scores(self, scores: Tensor, candidates: Candidates) -> Tensor:
        """The loss, from (batch, k + n) scores. This is the specification of `fused`, and the path on other devices."""
        scores = scores + self.offsets(candidates)
        parts = scores[:, 0], scores[:, 1:], candidates.usable[:, 1:]
        if self.loss == "margin":
            return losses.margin_ranking(*parts, self.margin)
        if self.loss == "self_adversarial":
            return losses.self_adversarial(*parts, self.margin, self.temperature)
        return losses.cross_entropy(*parts, self.temperature)

    def fused(self, measure: Measure, queries: Tensor, table: Tensor, shared: Tensor, candidates: Candidates) -> Tensor:
        """The same loss in one kernel. `candidates.own` are rows of `table`; `shared` needs a dot product or L2."""
        return _Fused.apply(queries.contiguous(), table.contiguous(), shared, candidates, measure, self)

    def offsets(self, candidates: Candidates) -> Tensor:
        """Added to the scores, they multiply each exp(score / temperature) by its candidate's weight."""
        return self.temperature * candidates.log_weights


class _Fused(torch.autograd.Function):
    """The forward pass leaves the loss's slope at every score, so the backward pass computes no score again."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        table: Tensor,
        shared: Tensor,
        candidates: Candidates,
        measure: Measure,
        contrast: Contrast,
    ) -> Tensor:
        from lehr.tasks.graph.kernels import contrast as kernels

        own, usable = candidates.own.contiguous(), candidates.usable
        loss = {"margin": kernels.MARGIN, "self_adversarial": kernels.SELF_ADVERSARIAL}.get(contrast.loss)
        terms, own_slopes, partial = map(queries.new_empty, (own.shape[:1], own.shape, queries.shape))
        slopes = product(queries, shared.T)
        kernels.for_queries(
            *(queries, table, own, slopes, torch.linalg.vector_norm(shared, dim=1).square_(), usable),
            *(contrast.offsets(candidates), int(measure), kernels.CROSS_ENTROPY if loss is None else loss),
            *(contrast.margin, contrast.temperature, torch.get_num_threads(), terms, own_slopes, partial),
        )
        ctx.save_for_backward(queries, table, shared, own, own_slopes, slopes, partial)
        ctx.measure, ctx.count = measure, max(1, int(usable[:, 1:].sum())) if loss == kernels.MARGIN else len(own)
        return terms.sum() / ctx.count

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        from lehr.tasks.graph.kernels import contrast as kernels

        queries, table, shared, own, own_slopes, slopes, partial = ctx.saved_tensors
        scale, for_table = float(upstream) / ctx.count, torch.empty_like(table)
        for_queries, for_shared = product(slopes, shared).add_(partial), product(slopes.T, queries)
        if ctx.measure == Measure.L2:
            for_shared.addcmul_(shared, slopes.sum(0)[:, None], value=-1)
        kernels.for_table(queries, table, own, int(ctx.measure), own_slopes * scale, for_table)
        return for_queries.mul_(scale), for_table, for_shared.mul_(scale), None, None, None
