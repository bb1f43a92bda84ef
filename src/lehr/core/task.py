"""The base class of models. A subclass says what to minimise and what to measure; the loop is wired here."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias

from pydantic import Field
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lehr.core import streams
from lehr.core.data import Splits
from lehr.core.optimizers import OptimizerRecipe
from lehr.core.results import Media, Prediction
from lehr.errors import InputError

Probability = Annotated[float, Field(ge=0, le=1)]

Totals: TypeAlias = dict[str, Tensor]
"""Sums over examples, by name. Those of batches and ranks are added up, so no mean of means is ever taken."""


class Task(LightningModule, ABC):
    """A model with its loss and metrics.

    The constructor takes `data`, an instance of `info_type`, and then the keys of the config's `model`, which are
    checked against its annotations. Draw random numbers from torch's global generator and keep state in parameters
    and buffers, and runs resume exactly.
    """

    info_type: ClassVar[type]
    """What the task must be told of its data; see `DataModule.info_type`."""

    schedulable: ClassVar[tuple[str, ...]] = ()
    """Constructor arguments that may follow a schedule. Keep each in an attribute of the same name."""

    metric_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `metrics`. If given, a misspelt `monitor.metric` is caught before training."""

    first_stage_type: ClassVar["type[Task] | None"] = None
    """For a model that builds on a trained one. The constructor's `first_stage` is then such a task; keep it in
    `self.first_stage`. Lehr gives it the weights of the run `model.first_stage`, or trains one first."""

    sparse_gradients: bool = False
    """Whether all its gradients are sparse, as those of `nn.Embedding(sparse=True)` are."""

    seed: int = 0
    optimizer_recipe: OptimizerRecipe
    latest_losses: dict[str, Tensor]

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Values for arguments that were left open, such as a published model's sizes. The run's config keeps them."""
        return {}

    def initialise(self) -> None:
        """Set starting weights that come from outside. Unlike the constructor, it is not called for a stored run."""

    def require_fit(self, trained_on: Any) -> None:
        """As a first stage: raise `InputError` if weights trained on data with this info cannot serve here."""

    def prepare(self, data: Splits) -> Splits:
        """The examples that this task is given, if it derives them from the datamodule's with its own weights."""
        return data

    @abstractmethod
    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Scalars to log as `train/NAME`. The one named "loss" is minimised."""

    @abstractmethod
    def tally(self, batch: Any) -> Totals:
        """Sums over an evaluation batch, for `metrics` to turn into figures."""

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Figures to log as `val/NAME` and `test/NAME`: by default, each total divided by the one named "count"."""
        return {name: float(total / totals["count"]) for name, total in totals.items() if name != "count"}

    def media(self, totals: Totals, data: Splits) -> Media:
        """The best checkpoint's pictures and tables, given its test totals. It runs on the CPU, without gradients."""
        return {}

    def predict(self, *args: Any, **kwargs: Any) -> Prediction:
        """Answer `lehr predict`. The override's annotated arguments are the command's keys."""
        raise InputError(f"{type(self).__name__} has no `predict` method.")

    def prediction_example(self) -> list[str] | None:
        """KEY=VALUE arguments of a `lehr predict` that is worth trying, for the closing summary."""
        return None

    def export(self, folder: Path) -> None:
        """Answer `lehr export`: fill the empty `folder` with files that other tools read without Lehr."""
        raise InputError(f"{type(self).__name__} has no `export` method.")

    def vocabulary(self) -> object:
        """What the rows of its weights stand for. Only runs for which this is equal can be averaged."""
        return None

    def configure_optimizers(self) -> Optimizer:
        build = self.optimizer_recipe.build_sparse if self.sparse_gradients else self.optimizer_recipe.build
        return build([weight for weight in self.parameters() if weight.requires_grad])

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        accumulated = self.trainer.accumulate_grad_batches
        batch_number = self.global_step * accumulated + batch_idx % accumulated
        streams.reseed(self.seed, "step", self.global_rank, batch_number, device=self.device)
        losses = self.optimizer_recipe.losses(lambda: self.losses(batch), self.trainer.optimizers[0])
        self.latest_losses = {name: value.detach() for name, value in losses.items()}
        return losses["loss"]

    def validation_step(self, batch: Any, batch_idx: int) -> Totals:
        if batch is None:
            return {}
        # The run's seed has no part in this stream, so that all runs are measured with the same draws.
        streams.reseed("evaluation", batch_idx * self.trainer.world_size + self.global_rank, device=self.device)
        return self.tally(batch)

    def test_step(self, batch: Any, batch_idx: int) -> Totals:
        return self.validation_step(batch, batch_idx)
