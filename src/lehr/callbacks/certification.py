"""Certified accuracy by randomised smoothing, measured during a test."""

from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import PositiveFloat, PositiveInt, validate_call
from pytorch_lightning import LightningModule, Trainer

from lehr.callbacks.input_noise import real_numbers
from lehr.callbacks.instrument import Instrument, class_scores, classes_in, inputs_of
from lehr.core import Media, Table, streams
from lehr.core.examples import Field
from lehr.core.figures import new_figure
from lehr.core.smoothing import ABSTAINS, SmoothingKind, ValueCount, certify, lower_bound, smoothing_noise
from lehr.errors import InputError, Unsuited

Risk = Annotated[float, pydantic.Field(gt=0, lt=0.5)]


class Certification(Instrument):
    """Measures a classifier's certified accuracy by randomised smoothing, in a test or a validation outside a fit.

    The examples are spread evenly over the loader. It logs `certified/accuracy` at radius 0, the share `abstained`, and
    `mean_radius`, in which a miss counts as 0. Give it the noise that `InputNoise` trained with.

    Args:
        kind: "gaussian" noise, for an L2 radius, or "discrete" noise, for an L0 radius.
        level: the deviation of Gaussian noise, or the probability with which discrete noise redraws a number.
        values: for discrete noise, how many there are from 0 to 1; by default 2.
        samples: noisy copies of each example. More allow a larger radius.
        examples: how many are certified.
        alpha: the chance that a certificate is wrong.
        inputs: the name or place of a batch's inputs; by default its first part.
        labels: the name or place of a batch's labels; by default a usual name, or the second of a pair.
    """

    title = "Certification"

    @validate_call
    def __init__(
        self,
        kind: SmoothingKind = "gaussian",
        level: PositiveFloat = 0.25,
        values: ValueCount | None = None,
        samples: PositiveInt = 1000,
        examples: PositiveInt = 200,
        alpha: Risk = 0.001,
        inputs: Field | None = None,
        labels: Field | None = None,
    ) -> None:
        self.noise, self.samples, self.examples = smoothing_noise(kind, level, values), samples, examples
        self.alpha, self.inputs, self.labels = alpha, inputs, labels
        if (best := lower_bound(samples, samples, alpha)) <= 0.5:
            raise InputError(f"{samples} samples cannot show a majority at alpha={alpha:g}. Take more.")
        self.largest_radius = self.noise.radius(best)
        self.rows: list[tuple[int, int, int, float]] = []
        """For each example: its place in the loader, its label, the smoothed classifier's class, and the radius."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        loader: Any = loaders[0] if isinstance(loaders, list | tuple) and len(loaders) == 1 else loaders
        with self.explaining():
            if trainer.state.fn == "fit" or trainer.world_size > 1 or not hasattr(loader, "dataset"):
                raise Unsuited("it takes a test or a validation of its own, with one device and one loader.")
        source = loader.sampler if getattr(loader, "batch_size", None) else loader.dataset
        size = len(source) if hasattr(source, "__len__") else self.examples
        self.chosen = set(np.linspace(0, size - 1, min(size, self.examples)).round().astype(int).tolist())
        self.rows, self.seen = [], 0

    def on_test_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any) -> None:
        """Before the step, which may change its inputs in place."""

        def classify(inputs: Any) -> Any:
            return class_scores(module, inputs, len(inputs)).argmax(1)

        with self.explaining():
            inputs, labels = real_numbers(inputs_of(batch, self.inputs)), classes_in(batch, self.labels).tolist()
            for place, (example, label) in enumerate(zip(inputs, labels, strict=True), self.seen):
                if place in self.chosen:
                    with streams.apart("certificate", place, device=module.device):
                        found = certify(classify, example, self.noise, self.samples, self.alpha, max(64, len(inputs)))
                    self.rows.append((place, label, *found))
        self.seen += len(labels)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures: dict[str, Any] = {
            "accuracy": self.accuracy_at(0),
            "abstained": np.mean([guess == ABSTAINS for _, _, guess, _ in self.rows]),
            "mean_radius": np.mean([radius * (guess == label) for _, label, guess, radius in self.rows]),
        }
        self.report(trainer, {f"certified/{name}": float(value) for name, value in figures.items()})

    on_validation_start = on_test_start
    on_validation_batch_start = on_test_batch_start  # type: ignore[assignment]
    on_validation_epoch_end = on_test_epoch_end

    def accuracy_at(self, radius: float) -> float:
        """The share of the examples that are right, and stay so for every change up to this size."""
        return float(np.mean([guess == label and reach >= radius for _, label, guess, reach in self.rows]))

    def media(self) -> Media:
        """A picture and a table of the accuracy at each radius, and a table of the examples' certificates."""
        radii = sorted({0.0, *(float(radius) for _, label, guess, radius in self.rows if guess == label)})
        curve, noise = [(radius, self.accuracy_at(radius)) for radius in radii], self.noise
        figure, (axes,) = new_figure(6, 4)
        if noise.norm == "L0":
            axes.bar(whole := range(int(self.largest_radius) + 1), [self.accuracy_at(each) for each in whole], 0.6)
            axes.set_xticks(whole)
        else:
            axes.step([*radii, radii[-1]], [*(share for _, share in curve), 0], where="pre")
            axes.axvline(self.largest_radius, color="grey", linestyle=":", label=f"limit of {self.samples:,} samples")
            axes.set_xlim(left=0)
            axes.legend(loc="upper right")
        axes.set(xlabel=f"{noise.norm} radius", ylabel="certified accuracy", ylim=(0, 1))
        axes.set_title(f"{len(self.rows):,} examples, noise level {noise.level:g}, α = {self.alpha:g}")
        rows = [(*row[:2], *((None, None) if row[2] == ABSTAINS else row[2:])) for row in self.rows]
        return {
            "certified": figure,
            "accuracy": Table(("radius", "certified_accuracy"), curve),
            "certificates": Table(("example", "label", "class", "radius"), rows),
        }
