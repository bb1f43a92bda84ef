"""At each validation, the Hessian's trace and top eigenvalue, as in PyHessian (Yao et al. 2020)."""

from collections import defaultdict
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from lehr.callbacks.base import Callback
from lehr.callbacks.instrument import trial_loss
from lehr.core import DataModule, Task, streams
from lehr.core.examples import examples_of
from lehr.core.hessian import Hessian
from lehr.core.kernels import plain_kernels
from lehr.errors import InputError, Unsuited


class Curvature(Callback):
    """Logs the trace and the top eigenvalue of the loss's Hessian at each validation, as `curvature/…`.

    They are measured on one fixed batch of training examples, without dropout. Training is not affected.

    Args:
        examples: the size of that batch; by default the training batches'.
        tolerance: probing stops once the trace's standard error is this share of its absolute value.
        max_probes: the most random probes for the trace.
        eigenvalue_iterations: the steps of Lanczos's method.
    """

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

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(pl_module, Task) and isinstance(self.run.data, DataModule):
            return
        if not pl_module.automatic_optimization:
            raise InputError("Curvature needs the loss that training_step returns, and this module optimizes manually.")
        try:
            examples_of(trainer.train_dataloader)
        except Unsuited:
            raise InputError(
                "Curvature draws a fixed batch, so it needs one DataLoader over a map-style dataset."
            ) from None

    def on_validated(self, metrics: dict[str, float]) -> None:
        if not isinstance(self.run.task, Task) and self.run.task.trainer.train_dataloader is None:
            return  # outside a fit, a plain module has no training batch
        module, generator = self.run.task, streams.generator("curvature")
        weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        with streams.apart("curvature batch", device=module.device), torch.enable_grad(), plain_kernels():
            hessian = Hessian(self._loss(module, generator), list(weights.values()))
            traces, error, probes = hessian.trace(self.tolerance, self.max_probes, generator)
            metrics["curvature/top_eigenvalue"] = hessian.top_eigenvalue(self.eigenvalue_iterations, generator)
        by_layer: dict[str, float] = defaultdict(float)
        for name, trace in zip(weights, traces.tolist(), strict=True):
            by_layer[f"curvature/trace/{name.rpartition('.')[0] or name}"] += trace
        metrics |= {"curvature/trace": float(traces.sum()), "curvature/trace_error": error, "curvature/probes": probes}
        metrics |= by_layer

    def _loss(self, module: LightningModule, generator: torch.Generator) -> Tensor:
        if isinstance(module, Task) and isinstance(data := self.run.data, DataModule):
            chosen = torch.randperm(len(data.splits.train), generator=generator)[: self.examples or data.batch_size]
            return module.losses(module.transfer_batch_to_device(data.splits.train[chosen], module.device, 0))["loss"]
        loader: Any = module.trainer.train_dataloader
        chosen = torch.randperm(len(loader.dataset), generator=generator)[: self.examples or loader.batch_size or 32]
        return trial_loss(module, move_data_to_device(examples_of(loader)[chosen], module.device))
