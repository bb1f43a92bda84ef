"""The base class of models. A subclass says what to minimise and what to measure; the loop is wired here."""

from abc import ABC
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar, Self, TypeAlias, cast

import torch
from pydantic import Field
from pytorch_lightning import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lehr.core import ensemble, gradients, rebuilding, sharding, streams
from lehr.core.data import Splits
from lehr.core.loaders import Padding
from lehr.core.optimizers import Adam, OptimizerRecipe
from lehr.core.results import Media, Prediction
from lehr.core.task_metrics import TaskMetrics
from lehr.errors import InputError

Probability = Annotated[float, Field(ge=0, le=1)]
"""The annotation of a number from 0 to 1. A config that gives another is refused."""
BelowOne = Annotated[float, Field(ge=0, lt=1)]
"""From 0 up to but without 1, as a dropout rate or a decay must be."""

Totals: TypeAlias = dict[str, Tensor]
"""Sums over examples, by name. Those of batches and ranks are added up, so no mean of means is ever taken."""


class Task(rebuilding.RemembersArguments, LightningModule, ABC):
    """A model with its loss and metrics: an ordinary LightningModule that is shorter to write.

    The constructor takes `data`, an instance of `info_type`, and then the keys of the config's `model`, which are
    checked against its annotations. Draw random numbers from torch's global generator and keep state in parameters
    and buffers, and runs resume exactly.
    """

    info_type: ClassVar[type | None] = None
    """The class of the constructor's `data`; see `DataModule.info_type`. With None, it takes no `data`."""

    schedulable: ClassVar[tuple[str, ...]] = ()
    """Constructor arguments that may follow a schedule. Keep each in an attribute of the same name."""

    metric_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `metrics`. If given, a misspelt `monitor.metric` is caught before training."""

    metric_modes: ClassVar[Mapping[str, str]] = {}
    """By a metric's name, whether its "min" or "max" is best. A `monitor.mode` that says the opposite is refused."""

    joined_totals: ClassVar[tuple[str, ...]] = ()
    """The keys of `tally` that have a row for each example. They are joined, in no set order, and not added."""

    first_stage_type: ClassVar["type[Task] | None"] = None
    """The class of the trained model that this one builds on, if there is one.

    The constructor's `first_stage` is then such a task; keep it in `self.first_stage`. Lehr gives it the weights of
    the run `model.first_stage`, or trains one first.
    """

    needs_whole_weights: ClassVar[bool] = False
    """Whether it reads or changes weights outside a step, where FSDP leaves each rank only a part of them."""

    not_inherited: ClassVar[tuple[str, ...]] = ("first_stage.",)
    """The prefixes of the weights and buffers that `init_from` leaves alone."""

    sparse_gradients: bool = False
    """Whether all its gradients are sparse, as those of `nn.Embedding(sparse=True)` are."""

    steps_per_batch: int | None = None
    """The steps that Lightning counts for a batch of a custom `training_step`; by default one for each optimizer."""

    batch_weight: float | None = None
    """What the latest batch's loss is a mean over, such as its number of masked tokens.

    Set it in `losses` if that varies. A step of several batches or ranks then minimises the mean over all of them,
    not a mean of means.
    """

    seed: int = 0
    """The seed of the steps' random streams. A run sets it to its own."""

    optimizer_recipe: OptimizerRecipe = Adam(lr=1e-3)
    """What `configure_optimizers` builds. A run sets it from the config's `optimizer`."""

    latest_losses: Mapping[str, Tensor] = {}
    """What `losses` gave for the latest training batch, detached."""

    is_initialised = False
    """Whether `initialise` has run or weights have been loaded."""

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Choose values for arguments that were left open, such as a published model's sizes.

        Args:
            arguments: the constructor's, from the config.

        Returns:
            The arguments to replace. The run's config keeps them.
        """
        return {}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Do what `settle` does, for a run that exists already. The values' source may have changed since it began.

        Args:
            arguments: the constructor's, from the config.
            stored: those that the run was stored with.
        """
        return cls.settle(arguments)

    def initialise(self) -> None:
        """Set starting weights that come from outside. Unlike the constructor, it is not called for a stored run."""

    def ensure_initialised(self) -> None:
        """Call `initialise`, unless it has run or weights have been loaded. A Trainer does this by itself."""
        if not self.is_initialised:
            with streams.apart(self.seed, "initialise"):
                self.initialise()
            self.is_initialised = True

    def require_fit(self, trained_on: Any) -> None:
        """Check that trained weights suit this task, before it is given them as another's first stage.

        Args:
            trained_on: the info of the data that the weights were trained on.

        Raises:
            InputError: in an override, if they do not suit its own data.
        """

    def prepare(self, data: Splits) -> Splits:
        """Derive this task's examples from the datamodule's, as by encoding them. By default they stay as they are."""
        return data

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Compute a training batch's losses, which are logged as `train/NAME`. The one named "loss" is minimised."""
        raise InputError(f"{type(self).__name__} has neither `losses` nor its own `training_step`.")

    def tally(self, batch: Any) -> Totals:
        """Compute sums over an evaluation batch. They are added over all batches, and given to `metrics`."""
        raise InputError(f"{type(self).__name__} has neither `tally` nor its own `validation_step`.")

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Turn the sums of `tally` into figures, which are logged as `val/NAME` and `test/NAME`.

        By default each total is divided by the one named "count".
        """
        return {name: float(total / totals["count"]) for name, total in totals.items() if name != "count"}

    def media(self, totals: Totals, data: Splits) -> Media:
        """Make pictures and tables of the best checkpoint. It runs on the CPU, without gradients.

        Args:
            totals: the sums of `tally` over the test set.
            data: the run's examples.
        """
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
        """What the rows of the weights stand for, such as tokens. Only runs for which this is equal can be averaged."""
        return None

    def row_names(self, data: Any) -> dict[str, Sequence[Hashable]]:
        """Name the rows of those weights whose size depends on the data, so that `init_from` can match them.

        Args:
            data: the info of a data set.

        Returns:
            By a weight's name, what each of its rows stands for in a model of that data.
        """
        return {}

    def leak(self, data: Any, trained_on: Any) -> str | None:
        """Say which held-out examples the run of `init_from` has trained on, as far as the two infos tell.

        Args:
            data: the info of this run's data.
            trained_on: that of the earlier run's.

        Returns:
            Words that complete the warning "The parent trained on …", or None if there are no such examples.
        """
        return None

    def configure_optimizers(self) -> Any:
        if self.sparse_gradients:
            return self.optimizer_recipe.build_sparse([weight for weight in self.parameters() if weight.requires_grad])
        return self.optimizer_recipe.build_for(self)

    def configure_callbacks(self) -> list[Callback]:
        present = [callback for callback in self.trainer.callbacks if isinstance(callback, TaskMetrics)]  # type: ignore[attr-defined]
        return [] if present and present[0].task is self else [TaskMetrics(self)]

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as Lightning does, but also sparse gradients and, in mixed precision, those of fused optimizers."""
        if gradient_clip_algorithm == "value":
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:
            found = gradients.gradients_of(optimizer)
            norm = sharding.gradient_norm(self.trainer, found) / gradients.loss_scale(self.trainer, optimizer)
            gradients.clip(found, norm, gradient_clip_val)

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        """Compute `losses` in the batch's own random stream, and return the one to minimise.

        With `automatic_optimization` off, as several optimizers need, each of them takes a step on that loss.
        """
        self._reseed_for(batch_idx)
        losses = self.optimizer_recipe.losses(lambda: self.losses(batch), self.trainer.optimizers[0])
        self.latest_losses = {name: value.detach() for name, value in losses.items()}
        loss = losses["loss"] if (weight := self.weight_in_step()) is None else weight * losses["loss"]
        if not self.automatic_optimization:
            self.zero_grad()
            self.manual_backward(loss)
            for optimizer in wrapped if isinstance(wrapped := self.optimizers(), list) else [wrapped]:
                optimizer.step()
        return loss

    def _reseed_for(self, batch_idx: int) -> None:
        accumulated = self.trainer.accumulate_grad_batches
        batch_number = self.global_step * accumulated + batch_idx % accumulated
        # A single batch is overfitted with the same masks and negatives each time.
        batch_number *= self.trainer.overfit_batches != 1  # type: ignore[attr-defined]
        streams.reseed(self.seed, "step", self.global_rank, batch_number, device=self.device)

    def weight_in_step(self) -> float | None:
        """The factor on this batch's loss: `batch_weight`, or None if the batch is its step's only one."""
        if self.batch_weight is None or self.trainer.accumulate_grad_batches * self.trainer.world_size == 1:
            return None
        return self.batch_weight

    def validation_step(self, batch: Any, batch_idx: int) -> Totals:
        if isinstance(batch, Padding):
            self.tally(batch.batch)
        if batch is None or isinstance(batch, Padding):
            return {}
        # The run's seed has no part in this stream, so that all runs are measured with the same draws.
        streams.reseed("evaluation", batch_idx * self.trainer.world_size + self.global_rank, device=self.device)
        return self.tally(batch)

    def test_step(self, batch: Any, batch_idx: int) -> Totals:
        return self.validation_step(batch, batch_idx)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[rebuilding.TASK_KEY] = rebuilding.blueprint(self)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.is_initialised = True
        return super().load_state_dict(*args, **kwargs)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Path | str | IO[bytes],
        map_location: Any = "cpu",
        strict: bool = True,
        weights_only: bool = True,
        **arguments: Any,
    ) -> Self:
        """Make the model as it was saved. That needs neither its data nor a network.

        Args:
            checkpoint_path: the checkpoint's file.
            map_location: the device to put the model on.
            strict: whether the stored weights must be exactly the model's.
            weights_only: refuse a file that holds other objects than tensors and plain values.
            **arguments: these replace the constructor's stored arguments.

        Raises:
            InputError: if the checkpoint is of a task with another kind of data.
        """
        checkpoint = torch.load(checkpoint_path, "cpu", weights_only=weights_only)
        stored = checkpoint.get(rebuilding.TASK_KEY) or rebuilding.from_run_folder(Path(str(checkpoint_path)))
        with streams.apart("weights"):
            task = cast(Self, rebuilding.rebuild(cls, stored, arguments))
            ensemble.fit_to(checkpoint["state_dict"], task)
        task.on_load_checkpoint(checkpoint)
        task.load_state_dict(checkpoint["state_dict"], strict)
        return task.to(map_location) if isinstance(map_location, str | torch.device) else task
