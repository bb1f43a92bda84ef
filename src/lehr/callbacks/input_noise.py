"""Training under the noise that randomised smoothing certifies with."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import pydantic
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from lehr.callbacks.instrument import Instrument
from lehr.core.examples import Field, changed, fields_of, input_field, with_field
from lehr.core.smoothing import SmoothingKind, smoothing_noise
from lehr.errors import Unsuited

ValueCount = Annotated[int, pydantic.Field(ge=2)]


class InputNoise(Instrument):
    """Each training input gets new noise whenever it is loaded. Validation and test inputs stay clean.

    Args:
        level: the deviation of Gaussian noise, or the probability with which discrete noise redraws a number.
        values: for discrete noise, how many there are from 0 to 1; by default 2.
        inputs: their name or place in a batch, if they do not come first.
    """

    title = "Input noise"
    needs_whole_weights = False

    def __init__(
        self,
        kind: SmoothingKind = "gaussian",
        level: pydantic.NonNegativeFloat = 0.25,
        values: ValueCount | None = None,
        inputs: Field | None = None,
    ) -> None:
        self.noise, self.inputs = smoothing_noise(kind, level, values), inputs

    def with_loader(self, loader: Any, trainer: Trainer) -> Any:
        noisy = changed(loader, partial(_with_noise, self.noise, self.inputs))
        noisy.dataset[0 if noisy.batch_sampler else torch.zeros(1, dtype=torch.int64)]  # to be refused now, if at all
        return noisy


def _with_noise(noise: Callable[[Tensor], Tensor], asked: Field | None, item: Any, index: Any) -> Any:
    inputs = fields_of(item)[field := input_field(item, asked)]
    return with_field(item, field, noise(real_numbers(inputs)))


def real_numbers(inputs: Any) -> Tensor:
    inputs = torch.as_tensor(inputs) if hasattr(inputs, "__array__") else inputs
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        found = inputs.dtype if isinstance(inputs, Tensor) else type(inputs).__name__
        raise Unsuited(f"it needs inputs that are a tensor of real numbers, and these are {found}.")
    return inputs
