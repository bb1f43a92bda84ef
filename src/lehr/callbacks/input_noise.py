"""Training under the noise that randomised smoothing certifies with."""

from typing import Any

import pydantic
from pydantic import validate_call
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.instrument import Instrument
from lehr.core import internals
from lehr.core.examples import Field, fields_of, input_field, with_field
from lehr.core.smoothing import SmoothingKind, ValueCount, smoothing_noise
from lehr.errors import Unsuited


class InputNoise(Instrument):
    """Adds new noise to the training inputs at each step, for a classifier that `Certification` will smooth.

    The noise is added just before the step, where certification adds it too. Validation and test inputs stay clean.

    Args:
        kind: "gaussian" noise, for an L2 radius, or "discrete" noise, for an L0 radius.
        level: the deviation of Gaussian noise, or the probability with which discrete noise redraws a number.
        values: for discrete noise, how many there are from 0 to 1; by default 2.
        inputs: the name or place of a batch's inputs; by default its first part.
    """

    title = "Input noise"
    needs_whole_weights = False

    @validate_call
    def __init__(
        self,
        kind: SmoothingKind = "gaussian",
        level: pydantic.NonNegativeFloat = 0.25,
        values: ValueCount | None = None,
        inputs: Field | None = None,
    ) -> None:
        self.noise, self.inputs = smoothing_noise(kind, level, values), inputs

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def with_noise(batch: Any) -> Any:
            if not (trainer.training and pl_module.training):
                return batch
            with self.explaining():
                field = input_field(batch, self.inputs)
                return with_field(batch, field, self.noise(real_numbers(fields_of(batch)[field])))

        self.stop = internals.change_batches(trainer, with_noise)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        vars(self).pop("stop", lambda: None)()


def real_numbers(inputs: Any) -> Tensor:
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        found = inputs.dtype if isinstance(inputs, Tensor) else type(inputs).__name__
        raise Unsuited(f"it needs inputs that are a tensor of real numbers, and these are {found}.")
    return inputs
