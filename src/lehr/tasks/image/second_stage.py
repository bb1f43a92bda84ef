"""What the generators share: a frozen first stage, conditions, and the judging and writing of samples."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Probability, Splits, Task, Totals
from lehr.errors import InputError, advice
from lehr.tasks.image import conditions, inputs, measures, outputs, quality
from lehr.tasks.image.codes import CodeBatch, CodeSet, PixelBatch, as_codes
from lehr.tasks.image.sampling import Sampling
from lehr.tasks.image.store import Images, require_known_classes
from lehr.tasks.image.vqvae import VQVAE
from lehr.values import name_among

log = logging.getLogger(__name__)

Density = Annotated[float, Field(gt=0, le=1)]

SAMPLES_AT_ONCE = 256

_DENSITY = 0.05
_KEYS_OF_PREDICT = {"none": [], "class": ["label"], "vector": ["vector"], "sparse": ["source", "known"]}
"""Those that give each kind of condition. The kinds that are images take `source`."""


class SecondStage(Task):
    """The base class of the generators, which learn a frozen first stage's codes.

    A subclass has a network over `prefix` and the codes. It trains that in `losses`, and draws in `generate`.

    Args:
        data: what is known of the images.
        first_stage: the trained `VQVAE` or `VQGAN` whose codes it learns. It is frozen.
        layers: how many transformer blocks it has.
        width: the length of a position's state.
        heads: how many attention heads a block has. They must divide `width`.
        condition: what a sample is conditioned on: "none", "class", "paired", "masked", "low_resolution", "vector" or
            "sparse". "auto" is "class" if the data has labels, and otherwise "none".
        condition_dropout: the share of training images that are shown without their condition, which guidance needs.
            It can follow a schedule.
        vector_length: how many embeddings a vector condition becomes.
        test_samples: the most samples that are drawn and judged in the test.
        val_samples: the same for each validation.
        judge: the network in whose features samples are measured; see `VQVAE`.
        density: the share of an image that a sparse condition gives in training. It can follow a schedule.
        eval_density: the same for validation and the test.
        known_side: pixels along the side of each block that a sparse condition gives.
    """

    info_type = Images
    first_stage_type = VQVAE
    not_inherited = ("first_stage.", "baseline.")  # the baseline counts the run's own codes
    metric_names = ("loss", "baseline_loss", "pixel_frechet_distance", "condition_rmse", *quality.METRICS)
    metric_modes = quality.MODES
    joined_totals = quality.JOINED

    def __init__(
        self,
        data: Images,
        first_stage: VQVAE,
        layers: PositiveInt = 4,
        width: PositiveInt = 128,
        heads: PositiveInt = 4,
        condition: Literal["auto", conditions.Kind] = "auto",
        condition_dropout: Probability = 0.1,
        vector_length: PositiveInt = 2,
        test_samples: NonNegativeInt = 1000,
        val_samples: NonNegativeInt = 0,
        judge: str | None = None,
        density: Density = _DENSITY,
        eval_density: Density = _DENSITY,
        known_side: PositiveInt = 1,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"model.width={width} must be a multiple of model.heads={heads}.")
        self.kind: conditions.Kind = ("class" if data.classes else "none") if condition == "auto" else condition
        conditions.require_data_for(self.kind, data)
        if self.kind != "sparse" and (density, eval_density, known_side) != (_DENSITY, _DENSITY, 1):
            raise InputError("model.density, eval_density and known_side do nothing without model.condition=sparse.")
        if known_side >= data.size:
            raise InputError(f"model.known_side={known_side} leaves nothing unknown in images of {data.size} pixels.")
        self.images, self.condition_dropout, self.test_samples = data, condition_dropout, test_samples
        self.density, self.eval_density, self.known_side = density, eval_density, known_side
        self.judge = quality.Judge(judge, data, val_samples, test_samples)
        self.first_stage = first_stage.requires_grad_(False).eval()
        self.codebook_size, self.code_count = first_stage.codebook_size, first_stage.side**2
        self.prefix = conditions.Prefix(self.kind, data, self.codebook_size, self.code_count, vector_length, width)
        self.baseline = measures.CountingBaseline(self.codebook_size, first_stage.side)
        self.settings = {"layers": layers, "width": width, "heads": heads, "condition": self.kind}

    @abstractmethod
    def summed_loss(self, codes: Tensor, condition: Tensor) -> Tensor:
        """Give the nats that these (batch, codes) codes take in all, for evaluation."""

    @abstractmethod
    def generate(self, condition: Tensor, how: Any, given: Tensor | None = None) -> Tensor:
        """Draw (batch, codes) codes, one image for each condition."""

    def sampling(self, to_show: bool = False) -> Sampling:
        """Give the settings by which samples are drawn to be judged or, with `to_show`, for the run's pictures."""
        return Sampling(top_p=0.9 if to_show else 1.0)

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return quality.settled(arguments)

    def initialise(self) -> None:
        self.judge.check()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.first_stage.eval()
        return self

    def prepare(self, data: Splits) -> Splits:
        if self.kind == "class":
            require_known_classes(data)
        train, val, test = (
            CodeSet(images, self.first_stage, self.kind, with_images)  # type: ignore[arg-type]
            for images, with_images in ((data.train, 0), *self.judge.chosen(data))
        )
        if len(train) and not self.baseline.counts.any():
            for indices in torch.arange(len(train)).split(4096):
                self.baseline.add(as_codes(train[indices], self.first_stage).codes.to(self.device))
        return replace(data, train=train, val=val, test=test)

    def training_step(self, batch: CodeBatch | PixelBatch, batch_idx: int) -> Tensor:
        # Encoded here, so that the codes are the same whichever kernels the optimizer needs for `losses`.
        return super().training_step(as_codes(batch, self.first_stage), batch_idx)

    def training_prefix(self, batch: CodeBatch) -> Tensor:
        """Embed a training batch's conditions, of which a random `condition_dropout` become the blank."""
        dropped = torch.rand(len(batch.codes), device=batch.codes.device) < self.condition_dropout
        return self.prefix(self._observed(batch.condition, self.density), dropped)

    def sampling_batches(self, condition: Tensor, given: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield for each batch of samples its prefix, the prefix of no condition, and its rows of the given codes."""
        for wanted, start in zip(condition.split(SAMPLES_AT_ONCE), given.split(SAMPLES_AT_ONCE), strict=True):
            prefix = self.prefix(wanted)
            yield prefix, self.prefix.blank.weight.expand_as(prefix), start

    def tally(self, batch: CodeBatch | PixelBatch) -> Totals:
        batch = as_codes(batch, self.first_stage)
        condition = self._observed(batch.condition, self.eval_density)
        totals = {
            "loss": self.summed_loss(batch.codes, condition),
            "baseline_loss": self.baseline.losses(batch.codes).sum(),
            "count": torch.tensor(batch.codes.numel()),
        }
        if len(condition := condition[: len(batch.images)]):
            drawn = self.first_stage.decode(self.generate(condition, self.sampling()))
            totals |= {"real": measures.pixel_moments(batch.images), "drawn": measures.pixel_moments(drawn)}
            totals |= self.judge.tally(batch.images, drawn, condition if self.kind == "class" else None)
            if self.kind == "sparse":
                others = self.first_stage.decode(self.generate(condition, replace(self.sampling(), guidance=0)))
                for name, images in (("condition_rmse", drawn), ("baseline_condition_rmse", others)):
                    totals[name] = conditions.disagreement(images, condition)
        return totals

    def metrics(self, totals: Totals) -> dict[str, float]:
        metrics = {name: float(totals[name] / totals["count"]) for name in ("loss", "baseline_loss")}
        if "real" in totals:
            metrics["pixel_frechet_distance"] = measures.frechet_distance(totals["real"], totals["drawn"])
        for name in ("condition_rmse", "baseline_condition_rmse") if "condition_rmse" in totals else ():
            metrics[name] = float((totals[name] / totals["real"][0, 0]).sqrt())
        return metrics | self.judge.metrics(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        """Draw a row of samples for each class or test condition, and show samples' nearest training images."""
        names = self.images.classes[:40] if self.kind == "class" else []
        rows = torch.arange(len(names)) if names else data.test[torch.arange(8) % len(data.test)].condition
        asked = self._observed(rows, self.eval_density)
        images = self.first_stage.decode(self.generate(asked.repeat_interleave(10, 0), self.sampling(to_show=True)))
        shown = images.unflatten(0, (-1, 10))[:, -6:].flatten(0, 1)
        nearest = measures.nearest_images(shown, data.train.originals.steady())  # type: ignore[attr-defined]
        pairs = outputs.grid(torch.stack([shown, nearest], 1).flatten(0, 1), 12, names, ["sample", "nearest"] * 6)
        columns = []
        if self.kind in conditions.IMAGE_KINDS:
            images[::10], columns = self.first_stage.decode(rows), ["given"]
        elif self.kind == "sparse":
            images = images.expand(-1, 3, -1, -1).clone()
            images[::10], images[1::10], columns = rows, conditions.picture(asked), ["truth", "given"]
        return {"samples": outputs.grid(images, 10, names, columns), "nearest": pairs} | self.judge.media(totals)

    def prediction_example(self) -> list[str]:
        if self.kind == "vector":
            return [f"vector=[{','.join('0' * self.images.vector_size)}]", "out=grid.png"]
        needed = [f"label={self.images.classes[-1]}"] if self.kind == "class" else ["source=YOUR_IMAGE.png"]
        return ["n=16", *needed * (self.kind != "none"), "out=grid.png"]

    def export(self, folder: Path) -> None:
        """Write both stages' weights as `model.safetensors`, and their sizes as `config.json`."""
        stage = {"first_stage": self.first_stage.settings, "classes": self.images.classes}
        settings = self.settings | {"prefix_length": self.prefix.length} | stage
        outputs.export(self, settings, folder, without="first_stage.discriminator.")

    def vocabulary(self) -> object:
        return self.images.classes, self.first_stage.fingerprint()

    def row_names(self, data: Images) -> dict[str, Sequence[Hashable]]:
        return {"prefix.embed.weight": data.classes} if self.kind == "class" else {}

    def answer(
        self,
        condition: Tensor,
        how: Sampling,
        out: Path | None,
        with_codes: bool,
        draw: Callable[[Tensor], tuple[Tensor, Tensor | None]],
        at_once: int = SAMPLES_AT_ONCE,
    ) -> Prediction:
        """Draw an image for each condition, and write them to `out`, for `predict`.

        `draw` gives the codes for `at_once` conditions, and their images unless those are just the decoded codes.
        """
        if how.guidance != 1 and self.kind == "none":
            raise InputError("guidance needs a model with a condition.")

        def batch(wanted: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            codes, images = draw(wanted)
            if not out:
                return codes, ()
            return codes, (self.first_stage.decode(codes) if images is None else images).unbind()

        labels = [self.images.classes[i] for i in condition] if self.kind == "class" else [None] * len(condition)
        return outputs.write_samples(map(batch, condition.split(at_once)), labels, out, with_codes)

    def asked_condition(
        self,
        n: int,
        label: str | None,
        source: Path | None,
        known: Path | None,
        vector: list[float] | None,
        out: Path | None,
    ) -> Tensor:
        """Turn the keys of `predict` into `n` conditions, and refuse those that this kind of condition does not take.

        With no label, a class-conditional model goes through its classes in turn.
        """
        wanted = _KEYS_OF_PREDICT.get(self.kind, ["source"])
        for key, value in (("label", label), ("source", source), ("known", known), ("vector", vector)):
            if value is not None and key not in wanted:
                raise InputError(f"{key}= does not apply: this run has model.condition={self.kind}.")
        if label is not None:
            if (label := name_among(label, self.images.classes)) not in self.images.classes:
                raise InputError(f"label={label}: no such class.{advice(label, self.images.classes)}")
            return torch.full((n,), self.images.classes.index(label))
        if source is not None:
            image = inputs.read_images([source], self.images, not_to_be=out)
            if self.kind != "sparse":
                return self.first_stage.encode(conditions.degraded(self.kind, image)).expand(n, -1)
            if known is None:
                log.info("Without known=MASK, a random %g of the pixels of %s are given.", self.eval_density, source)
                return self._observed(image, self.eval_density).expand(n, -1, -1, -1)
            mask = inputs.read_mask(known, source, self.images, not_to_be=out, may_be_scaled=False)
            return conditions.with_mask(image, mask).expand(n, -1, -1, -1)
        if "vector" in wanted:
            if vector is None or len(vector) != self.images.vector_size:
                raise InputError(f"this run needs vector=[…] with {self.images.vector_size} numbers.")
            return torch.tensor(vector).expand(n, -1)
        if "source" in wanted:
            raise InputError(f"this run needs source=IMAGE, for model.condition={self.kind}.")
        return torch.arange(n) % max(1, len(self.images.classes))

    def _observed(self, condition: Tensor, density: float) -> Tensor:
        """A batch's sparse condition is the whole image, of which each use sees other pixels."""
        return conditions.sparse(condition, density, self.known_side) if self.kind == "sparse" else condition
