"""The second stage (Esser et al. 2021): a transformer that learns a frozen VQ-VAE's codes, and samples new ones."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from lehr.core import Media, Prediction, Probability, Splits, Table, Task, Totals, streams
from lehr.errors import InputError, advice
from lehr.nn.transformer import initialise_weights
from lehr.tasks.image import conditions, measures, outputs
from lehr.tasks.image.codes import CodeBatch, CodeSet, PixelBatch, as_codes
from lehr.tasks.image.prior import Prior, corrupt_codes
from lehr.tasks.image.sampling import Sampling, sample
from lehr.tasks.image.store import Images
from lehr.tasks.image.vqvae import VQVAE
from lehr.values import name_among

_SAMPLES_AT_ONCE = 256


class VQTransformer(Task):
    """conf/model/vq_transformer.yaml explains the arguments."""

    info_type = Images
    first_stage_type = VQVAE
    not_inherited = ("first_stage.", "baseline.")  # the baseline counts the run's own codes
    schedulable = ("pkeep", "condition_dropout")
    metric_names = ("loss", "baseline_loss")

    def __init__(
        self,
        data: Images,
        first_stage: VQVAE,
        layers: PositiveInt = 4,
        width: PositiveInt = 128,
        heads: PositiveInt = 4,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        pkeep: Probability = 0.9,
        condition: Literal["auto", conditions.Kind] = "auto",
        condition_dropout: Probability = 0.1,
        vector_length: PositiveInt = 2,
        test_samples: NonNegativeInt = 1000,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"model.width={width} must be a multiple of model.heads={heads}.")
        self.kind: conditions.Kind = ("class" if data.classes else "none") if condition == "auto" else condition
        conditions.require_data_for(self.kind, data)
        self.images, self.pkeep, self.condition_dropout, self.test_samples = (
            data,
            pkeep,
            condition_dropout,
            test_samples,
        )
        self.first_stage = first_stage.requires_grad_(False).eval()
        self.codebook_size, self.code_count = first_stage.codebook_size, first_stage.side**2
        self.prefix = conditions.Prefix(self.kind, data, self.codebook_size, self.code_count, vector_length, width)
        self.prior = Prior(self.codebook_size, self.prefix.length + self.code_count - 1, layers, width, heads, dropout)
        self.baseline = measures.CountingBaseline(self.codebook_size, first_stage.side)
        initialise_weights(self.prefix)
        initialise_weights(self.prior)
        self.settings = {"layers": layers, "width": width, "heads": heads, "condition": self.kind}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.first_stage.eval()
        return self

    def prepare(self, data: Splits) -> Splits:
        train, val, test = (
            CodeSet(images, self.first_stage, self.kind, with_images)  # type: ignore[arg-type]
            for images, with_images in ((data.train, 0), (data.val, 0), (data.test, self.test_samples))
        )
        if self.kind == "class" and (test.originals.labels < 0).any():
            raise InputError(
                f"the data has a class that this run does not know. It has: {', '.join(self.images.classes)}."
            )
        if len(train) and not self.baseline.counts.any():
            for indices in torch.arange(len(train)).split(4096):
                self.baseline.add(as_codes(train[indices], self.first_stage).codes.to(self.device))
        return replace(data, train=train, val=val, test=test)

    def forward(self, codes: Tensor, condition: Tensor) -> Tensor:
        """(batch, codes, codebook) logits for each of the (batch, codes) codes, given those before it."""
        return self.prior(self.prefix(condition), codes[:, :-1])

    def training_step(self, batch: CodeBatch | PixelBatch, batch_idx: int) -> Tensor:
        """Encoded here, so that the codes are the same whichever kernels the optimizer needs for `losses`."""
        return super().training_step(as_codes(batch, self.first_stage), batch_idx)

    def losses(self, batch: CodeBatch | PixelBatch) -> dict[str, Tensor]:
        batch = as_codes(batch, self.first_stage)
        dropped = torch.rand(len(batch.codes), device=batch.codes.device) < self.condition_dropout
        inputs = corrupt_codes(batch.codes[:, :-1], self.pkeep, self.codebook_size)
        logits = self.prior(self.prefix(batch.condition, dropped), inputs)
        return {"loss": cross_entropy(logits.flatten(0, 1), batch.codes.flatten())}

    def tally(self, batch: CodeBatch | PixelBatch) -> Totals:
        batch = as_codes(batch, self.first_stage)
        logits = self(batch.codes, batch.condition)
        totals = {
            "loss": cross_entropy(logits.flatten(0, 1), batch.codes.flatten(), reduction="sum"),
            "baseline_loss": self.baseline.losses(batch.codes).sum(),
            "count": torch.tensor(batch.codes.numel()),
        }
        if len(batch.images):
            drawn = self.first_stage.decode(self.generate(batch.condition[: len(batch.images)], Sampling()))
            totals |= {"real": measures.pixel_moments(batch.images), "drawn": measures.pixel_moments(drawn)}
        return totals

    def metrics(self, totals: Totals) -> dict[str, float]:
        metrics = {name: float(totals[name] / totals["count"]) for name in self.metric_names}
        if "real" in totals:
            metrics["pixel_frechet_distance"] = measures.frechet_distance(totals["real"], totals["drawn"])
        return metrics

    def generate(self, condition: Tensor, how: Sampling, given: Tensor | None = None) -> Tensor:
        """(batch, codes), one image for each condition, after the (batch, n) codes that are given."""
        given = torch.zeros(len(condition), 0, dtype=torch.int64, device=condition.device) if given is None else given
        parts = []
        for wanted, start in zip(condition.split(_SAMPLES_AT_ONCE), given.split(_SAMPLES_AT_ONCE), strict=True):
            prefix = self.prefix(wanted)
            parts.append(
                sample(self.prior, prefix, self.prefix.blank.weight.expand_as(prefix), start, self.code_count, how)
            )
        return torch.cat(parts)

    def media(self, totals: Totals, data: Splits) -> Media:
        """A row for each class, or for each of the first test conditions."""
        names = self.images.classes[:40] if self.kind == "class" else []
        rows = torch.arange(len(names)) if names else data.test[torch.arange(8) % len(data.test)].condition
        images = self.first_stage.decode(self.generate(rows.repeat_interleave(10, 0), Sampling(top_p=0.9)))
        if self.kind in conditions.IMAGE_KINDS:
            images[::10] = self.first_stage.decode(rows)
            names = ["condition:"] * len(rows)
        return {"samples": outputs.grid(images, 10, names)}

    def predict(
        self,
        n: Annotated[int, Field(ge=1, le=10_000)] = 16,
        out: Path | None = None,
        label: str | None = None,
        source: Path | None = None,
        vector: list[float] | None = None,
        complete: Path | None = None,
        keep: Probability = 0.5,
        temperature: NonNegativeFloat = 1.0,
        top_k: PositiveInt | None = None,
        top_p: Annotated[float, Field(gt=0, le=1)] = 1.0,
        guidance: NonNegativeFloat = 1.0,
        beams: Annotated[int, Field(ge=1, le=256)] = 1,
        seed: NonNegativeInt = 0,
    ) -> Prediction:
        """n new images. `complete` names an image whose top `keep` share of rows they all begin with."""
        if beams > 1 and (temperature, top_k, top_p) != (1, None, 1):
            raise InputError("beam search draws nothing at random, so temperature, top_k and top_p would do nothing.")
        if guidance != 1 and self.kind == "none":
            raise InputError("guidance needs a model with a condition.")
        condition, given = self._asked_condition(n, label, source, vector, out), None
        if complete:
            codes = self.first_stage.encode(outputs.read_images([complete], self.images, not_to_be=out))
            given = codes[:, : round(keep * self.first_stage.side) * self.first_stage.side].expand(n, -1)
        streams.reseed(seed, "samples")
        codes = self.generate(condition, Sampling(temperature, top_k, top_p, guidance, beams), given)
        if out:
            images = torch.cat([self.first_stage.decode(part) for part in codes.split(_SAMPLES_AT_ONCE)])
            outputs.save_grid(images, math.ceil(math.sqrt(n)), out)
        labels = [self.images.classes[i] for i in condition] if self.kind == "class" else [None] * n
        title = f"{n} samples, in {out}" if out else f"{n} samples. To see them, add out=grid.png"
        return Prediction(
            title, Table(("sample", "label", "codes"), list(zip(range(n), labels, codes.tolist(), strict=True)))
        )

    def prediction_example(self) -> list[str]:
        if self.kind == "vector":
            return [f"vector=[{','.join('0' * self.images.vector_size)}]", "out=grid.png"]
        needed = [f"label={self.images.classes[-1]}"] if self.kind == "class" else ["source=YOUR_IMAGE.png"]
        return ["n=16", *needed * (self.kind != "none"), "out=grid.png"]

    def export(self, folder: Path) -> None:
        stage = {"first_stage": self.first_stage.settings, "classes": self.images.classes}
        outputs.export(self, self.settings | {"prefix_length": self.prefix.length} | stage, folder)

    def vocabulary(self) -> object:
        return self.images.classes, self.first_stage.fingerprint()

    def row_names(self, data: Images) -> dict[str, Sequence[Hashable]]:
        return {"prefix.embed.weight": data.classes} if self.kind == "class" else {}

    def _asked_condition(
        self, n: int, label: str | None, source: Path | None, vector: list[float] | None, out: Path | None
    ) -> Tensor:
        """With no label, a class-conditional model goes through its classes in turn."""
        wanted = {"class": "label", "vector": "vector", "none": None}.get(self.kind, "source")
        for key, value in (("label", label), ("source", source), ("vector", vector)):
            if value is not None and key != wanted:
                raise InputError(f"{key}= does not apply: this run has model.condition={self.kind}.")
        if label is not None:
            if (label := name_among(label, self.images.classes)) not in self.images.classes:
                raise InputError(f"label={label}: no such class.{advice(label, self.images.classes)}")
            return torch.full((n,), self.images.classes.index(label))
        if source is not None:
            image = conditions.degraded(self.kind, outputs.read_images([source], self.images, not_to_be=out))
            return self.first_stage.encode(image).expand(n, -1)
        if wanted == "vector":
            if vector is None or len(vector) != self.images.vector_size:
                raise InputError(f"this run needs vector=[…] with {self.images.vector_size} numbers.")
            return torch.tensor(vector).expand(n, -1)
        if wanted == "source":
            raise InputError(f"this run needs source=IMAGE, for model.condition={self.kind}.")
        return torch.arange(n) % max(1, len(self.images.classes))
