"""At each validation, the Hessian's trace and top eigenvalue, as in PyHessian (Yao et al. 2020)."""

from collections import defaultdict
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from pytorch_lightning.utilities import move_data_to_device

from lehr.callbacks.base import Callback
from lehr.core import streams
from lehr.core.hessian import Hessian
from lehr.core.kernels import plain_kernels


class Curvature(Callback):
    """Measured on one fixed batch of training examples, without dropout. Training is not affected."""

    needs_dense_gradients = True

    def __init__(
        self,
        examples: PositiveInt | None = None,
        tolerance: NonNegativeFloat = 0.05,
        max_probes: Annotated[int, Field(ge=2)] = 50,
        eigenvalue_iterations: PositiveInt = 20,
    ) -> None:
        self.examples, self.tolerance = examples, tolerance
        self.max_probes, self.eigenvalue_iterations = max_probes, eigenvalue_iterations

    def on_validated(self, metrics: dict[str, float]) -> None:
        task, data, generator = self.run.task, self.run.data, streams.generator("curvature")
        weights = {name: weight for name, weight in task.named_parameters() if weight.requires_grad}
        chosen = torch.randperm(len(data.splits.train), generator=generator)[: self.examples or data.batch_size]
        streams.reseed("curvature batch", device=task.device)
        with torch.enable_grad(), plain_kernels():
            batch = move_data_to_device(data.splits.train[chosen], task.device)
            hessian = Hessian(task.losses(batch)["loss"], list(weights.values()))
            traces, error, probes = hessian.trace(self.tolerance, self.max_probes, generator)
            metrics["curvature/top_eigenvalue"] = hessian.top_eigenvalue(self.eigenvalue_iterations, generator)
        by_layer: dict[str, float] = defaultdict(float)
        for name, trace in zip(weights, traces.tolist(), strict=True):
            by_layer[f"curvature/trace/{name.rpartition('.')[0] or name}"] += trace
        metrics |= {"curvature/trace": float(traces.sum()), "curvature/trace_error": error, "curvature/probes": probes}
        metrics |= by_layer
