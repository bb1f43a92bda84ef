"""A small convolutional network that gives an image its class. Its features can also judge generated images."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from lehr.core import Media, Prediction, Splits, Table, Task, Totals, classifier_media
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.files import answers
from lehr.files.folders import files_at, name_unused
from lehr.nn.objectives import OneLabel
from lehr.tasks.image import inputs, outputs, patches
from lehr.tasks.image.reading import SUFFIXES
from lehr.tasks.image.store import Batch, Images, require_known_classes

_MISTAKES_SHOWN = 24


class ConvNet(nn.Module):
    """Each stage has half the side and twice the channels of the one before."""

    def __init__(self, channels: int, classes: int, width: int, stages: int, dropout: float) -> None:
        super().__init__()
        self.stages = nn.ModuleList([nn.Sequential(*_convolution(channels, width))])
        for _ in range(stages - 1):
            halving = nn.MaxPool2d(2, ceil_mode=True)
            self.stages.append(
                nn.Sequential(halving, *_convolution(width, 2 * width), *_convolution(2 * width, 2 * width))
            )
            width *= 2
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(width, classes)

    def maps(self, images: Tensor) -> list[Tensor]:
        """Each stage's feature maps."""
        found = [(2 * images - 1).contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            found.append(stage(found[-1]))
        return found[1:]

    def embed(self, images: Tensor) -> Tensor:
        return self.maps(images)[-1].mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.dropout(self.embed(images)))


class TanhNet(ConvNet):
    """Tramèr and Boneh's (2021), for private training: noise harms few weights less, and tanh bounds the gradients."""

    def __init__(self, channels: int, classes: int, width: int, size: int, dropout: float) -> None:
        nn.Module.__init__(self)
        if (side := ((size - 4) // 2 - 4) // 2) < 1:
            raise InputError("model.network=tanh needs images of 16 pixels or more.")
        first, second = nn.Conv2d(channels, width, 8, stride=2, padding=2), nn.Conv2d(width, 2 * width, 4, stride=2)
        self.stages = nn.ModuleList(nn.Sequential(layer, nn.MaxPool2d(2, 1), nn.Tanh()) for layer in (first, second))
        self.stages.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # for far faster pooling
        self.hidden = nn.Linear(2 * width * side**2, 2 * width)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(2 * width, classes)

    def embed(self, images: Tensor) -> Tensor:
        return self.hidden(self.maps(images)[-1].flatten(1)).tanh()


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    """Normalised by image and not by batch, so that no image's result depends on another's."""
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.GroupNorm(1, outputs), nn.ReLU(inplace=True)]


def augmented(images: Tensor, flip: bool, shift: int) -> Tensor:
    """Each image is mirrored or not, and moved by up to `shift` pixels along each axis. Its edge fills the gap."""
    count, _, size, _ = images.shape
    steps = torch.randint(-shift, shift + 1, (2, count, 1), device=images.device)
    rows, columns = (torch.arange(size, device=images.device) + steps).clamp(0, size - 1)
    if flip:
        columns = columns.where(torch.rand(count, 1, device=images.device) < 0.5, columns.flip(1))
    moved = images.gather(2, rows[:, None, :, None].expand_as(images))
    return moved.gather(3, columns[:, None, None].expand_as(images))


class ImageClassifier(Task):
    """A small convolutional network that gives an image its class.

    Args:
        data: what is known of the images. They need two classes or more.
        width: the channels of the first stage.
        stages: how many it has. Each has half the side and twice the channels of the one before.
        dropout: the rate of dropout before the last layer.
        label_smoothing: the share of each target that is spread evenly over all classes.
        flip: whether training images are mirrored at random.
        shift: the most pixels by which they are moved at random.
        network: "standard", or "tanh" for a far smaller one that suits private training.
    """

    info_type = Images
    metric_names = OneLabel.metric_names
    joined_totals = ("truths", "guesses")
    not_inherited = ("objective.",)  # the baseline counts the run's own labels

    def __init__(
        self,
        data: Images,
        width: PositiveInt = 32,
        stages: Annotated[int, Field(ge=1, le=7)] = 3,
        dropout: BelowOne = 0.0,
        label_smoothing: BelowOne = 0.0,
        flip: bool = False,
        shift: NonNegativeInt = 0,
        network: Literal["standard", "tanh"] = "standard",
    ) -> None:
        super().__init__()
        if len(data.classes) < 2:
            raise InputError("a classifier needs images of two classes or more. Put each class in a subfolder.")
        self.images, self.flip, self.shift = data, flip, shift
        if network == "tanh" and stages != 3:
            raise InputError("model.stages does nothing for model.network=tanh.")
        kind, extent = (TanhNet, data.size) if network == "tanh" else (ConvNet, stages)
        self.network = kind(data.channels, len(data.classes), width, extent, dropout)
        self.objective = OneLabel(torch.zeros(len(data.classes)), label_smoothing)
        self.objective.register_buffer("prior", self.objective.prior)  # kept, since `prepare` finds it
        self.settings: dict[str, object] = {
            "channels": data.channels,
            "size": data.size,
            "width": width,
            "stages": stages,
            "network": network,
        }

    def prepare(self, data: Splits) -> Splits:
        require_known_classes(data)
        if len(data.train) and not self.objective.prior.any():
            labels = data.train.conditions(slice(None))[0]  # type: ignore[attr-defined]
            counts = labels.bincount(minlength=len(self.images.classes)) + 1
            self.objective.prior.copy_(counts / counts.sum())
        return data

    def forward(self, images: Tensor) -> Tensor:
        """Give (batch, classes) probabilities for (batch, channels, size, size) images with pixels from 0 to 1."""
        return self.objective.scores(self.network(images))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images = augmented(batch.images, self.flip, self.shift) if self.flip or self.shift else batch.images
        return {"loss": self.objective.loss(self.network(images), batch.labels)}

    def tally(self, batch: Batch) -> Totals:
        logits = self.network(batch.images)
        return self.objective.tally(logits, batch.labels) | {"truths": batch.labels, "guesses": logits.argmax(1)}

    def metrics(self, totals: Totals) -> dict[str, float]:
        return self.objective.metrics(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        names, truths, guesses = self.images.classes, totals["truths"].long(), totals["guesses"].long()
        return {
            "confusion": classifier_media.confusion_matrix(truths, guesses, names),
            "calibration": classifier_media.reliability(totals["calibration"]),
            "labels": classifier_media.by_label(totals["labels"], names),
            **self._mistakes(data),
        }

    def predict(self, input: Path, out: Path | None = None, k: PositiveInt = 1) -> Prediction:
        """Give the likeliest classes of an image, or of each image in a folder.

        Args:
            input: the image or the folder.
            out: a table to write the classes to.
            k: how many classes each image gets.
        """
        answers.require_writable(out, input, answers.DELIMITERS)
        name_unused(input, paths := files_at(input, SUFFIXES, "input"))
        rows, names = [], self.images.classes
        for path in paths:
            tiles = patches.cut(inputs.read_whole(path, self.images), self.images.size)
            best = torch.cat([self(part) for part in outputs.in_batches(tiles)]).mean(0).topk(min(k, len(names)))
            rows += [(str(path), names[i], p) for i, p in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
        table = Table(("file", "label", "score"), rows)
        if not out:
            return Prediction("Classes", table)
        answers.write_rows(out, [[table.columns, *rows]])
        return outputs.briefly(f"Classes of {len(paths):,} images, in {out}", table, is_written=True)

    def prediction_example(self) -> list[str]:
        return ["input=YOUR_IMAGE.png", "k=3"]

    def export(self, folder: Path) -> None:
        """Write the weights as `model.safetensors`, and the sizes and classes as `config.json`."""
        outputs.export(self, self.settings | {"classes": self.images.classes}, folder)

    def vocabulary(self) -> object:
        return self.images.classes

    def row_names(self, data: Images) -> dict[str, Sequence[Hashable]]:
        return dict.fromkeys(("network.output.weight", "network.output.bias"), data.classes)

    def _mistakes(self, data: Splits) -> Media:
        """The test images on which it is most surely wrong, among the first thousands."""
        found: list[tuple[Tensor, ...]] = []
        for indices in torch.arange(min(len(data.test), 2**21 // self.images.size**2)).split(64):
            confidences, guesses = self((batch := data.test[indices]).images).max(1)
            wrong = guesses != batch.labels
            found += zip(*(each[wrong] for each in (confidences, batch.labels, guesses, batch.images)), strict=True)
        if not (worst := sorted(found, key=lambda each: -float(each[0]))[:_MISTAKES_SHOWN]):
            return {}
        names = self.images.classes
        captions = [(names[truth], f"→ {names[guess]}", f"{sure:.0%}") for sure, truth, guess, _ in worst]
        return {"mistakes": outputs.captioned([image for *_, image in worst], captions)}
