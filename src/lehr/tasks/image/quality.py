"""How good made images are, as a frozen network sees them beside real ones."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lehr import progress
from lehr.core import Media, Table, Totals, fingerprint, streams
from lehr.errors import InputError
from lehr.files.cache import cached_folder
from lehr.files.hub import NoAnswer
from lehr.tasks.image import features, measures
from lehr.tasks.image.store import Images, ImageSet

log = logging.getLogger(__name__)

JOINED = ("real_features", "made_features")
METRICS = ("feature_distance", "feature_precision", "feature_recall", "class_agreement")
MODES = {name: "min" if name == "feature_distance" else "max" for name in METRICS} | {"condition_rmse": "min"}

_PROBE_IMAGES = 5000


def settled(arguments: dict[str, Any]) -> dict[str, Any]:
    """The `judge` argument with its version. If the hub cannot be reached, a run that only tests with it has none."""
    if not (name := arguments.get("judge")):
        return {}
    try:
        return {"judge": features.pinned(name)}
    except NoAnswer as error:
        if arguments.get("val_samples"):
            raise
        log.warning("%s\nThis run has no feature_distance. `lehr eval RUN model.judge=%s` gives it later.", error, name)
        return {"judge": None}


class Judge:
    """Measures made images beside real ones in a network's features.

    The network is no part of a model's weights, and is loaded when it is first needed. With no `name`, there is none.
    """

    def __init__(self, name: str | None, data: Images, val_samples: int, test_samples: int) -> None:
        if name and not (val_samples or test_samples):
            raise InputError("model.judge would do nothing with model.test_samples=0.")
        self.name, self.data, self.counts = name, data, (val_samples, test_samples)
        self.train: ImageSet | None = None
        self.head: list[Tensor] | None = None

    @cached_property
    def network(self) -> features.Features:
        network = features.load(name := features.pinned(str(self.name)), self.data.size)
        log.info("Images are judged by %s, at %d pixels.", name, network.side)
        return network

    def check(self) -> None:
        """Load the network, so that a wrong name fails before training and not after it."""
        if self.name:
            self.network.eval()

    def chosen(self, data: Any) -> list[tuple[ImageSet, int]]:
        """The validation and test images, each with how many are judged. Those come first, and are spread evenly."""
        self.train, self.head, parts = data.train, None, []
        for images, count in zip((data.val, data.test), self.counts, strict=True):
            if 0 < count < len(images):
                is_passed_over = torch.arange(len(images)) * count % len(images) >= count
                images = images.select(is_passed_over.argsort(stable=True))
            parts.append((images, count))
        return parts

    def tally(self, real: Tensor, made: Tensor, labels: Tensor | None) -> Totals:
        """`labels` are the classes that the made images should show, and the real ones do."""
        if not self.name:
            return {}
        totals = dict(zip(JOINED, (self.network.embed(images).cpu() for images in (real, made)), strict=True))
        if labels is not None and (head := self.head or self._head(real.device)):
            self.head = head
            for name in ("real", "made"):
                guesses = torch.nn.functional.linear(totals[f"{name}_features"].double(), *head).argmax(1)
                totals[f"{name}_agreeing"] = (guesses == labels.cpu()).sum()
        return totals

    def metrics(self, totals: Totals) -> dict[str, float]:
        if len(real := totals.get("real_features", torch.empty(0))) < 2:
            return {}
        made = totals["made_features"]
        figures = {
            "feature_distance": measures.feature_distance(real, made),
            "feature_precision": measures.coverage(made, by=real),
            "feature_recall": measures.coverage(real, by=made),
            "feature_samples": float(len(real)),
        }
        if "made_agreeing" in totals:
            figures["class_agreement"] = float(totals["made_agreeing"] / len(real))
            figures["real_class_agreement"] = float(totals["real_agreeing"] / len(real))
        return figures

    def media(self, totals: Totals) -> Media:
        if not (figures := self.metrics(totals)):
            return {}
        return {"quality": Table(("network", "pixels", *figures), [(self.name, self.network.side, *figures.values())])}

    def _head(self, device: torch.device) -> list[Tensor] | None:
        """From features to classes: a classifier's own last layer, or one that is fitted to training images."""
        if self.network.classes == self.data.classes:
            return [each.cpu().double() for each in self.network.network.output.parameters()]
        if not self.train:
            return None
        order = torch.randperm(len(self.train), generator=streams.generator("probe"))[:_PROBE_IMAGES]
        images = self.train.steady().select(order)

        def fit(folder: Path) -> None:
            found, labels = [], images.conditions(everything := torch.arange(len(images)))[0]
            with progress.showing("Teaching the judge the classes"):
                for indices in everything.split(64):
                    progress.at("images", int(indices[0]), len(images))
                    found.append(self.network.embed(images[indices].images.to(device)).cpu())
            weight, bias = measures.linear_discriminant(torch.cat(found), labels, len(self.data.classes))
            save_file({"weight": weight.contiguous(), "bias": bias}, folder / "head")

        key = fingerprint(
            features.pinned(str(self.name)), images.info.content, images.places, self.data.size, self.data.classes
        )
        head = load_file(cached_folder("probes", key, fit) / "head")
        return [head["weight"], head["bias"]]
