"""The base class of the datamodules for images. It caches what a subclass collects, and makes the splits of it."""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NoReturn, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from lehr.core import DataModule, Examples, Media, Splits, Table, fingerprint
from lehr.core.data import SPLITS
from lehr.core.smoothing import ValueCount, smoothing_noise
from lehr.errors import InputError
from lehr.files.cache import cached_folder
from lehr.tasks.image.folds import fold_rows
from lehr.tasks.image.noise import Noise, NoiseKind
from lehr.tasks.image.patches import PatchSet
from lehr.tasks.image.splitting import few_rows, split_rows
from lehr.tasks.image.store import Collection, Images, ImageSet, stored_keys, stored_shapes

log = logging.getLogger(__name__)

Side = Annotated[int, Field(ge=4, le=1024)]

_CACHE_FORMAT = 2


class ImageData(DataModule[Images]):
    """A subclass collects its images. The splits that it does not name are drawn from the training images.

    Args:
        size: the side to which each image's central square is scaled. By default 32, but with a `patch_size`
            images keep their own.
        noise: the kind of noise that is added to training images.
        noise_level: its deviation, for pixels from 0 to 1; for discrete noise, the share of pixels that is redrawn.
        patch_size: makes the examples patches of this side.
        train_images: to train on only this many.
        noise_values: for discrete noise, how many shades a pixel is rounded to; by default 2.
        batch_size: training images in a batch, for each process.
        **loading: the other arguments of `DataModule`.
    """

    info_type = Images
    source: str
    val_fraction = test_fraction = 0.05
    split_seed = 0
    channels: int | None = None

    def __init__(
        self,
        size: Side | None = None,
        noise: NoiseKind | None = None,
        noise_level: NonNegativeFloat = 0.1,
        patch_size: Side | None = None,
        train_images: PositiveInt | None = None,
        noise_values: ValueCount | None = None,
        batch_size: PositiveInt = 64,
        **loading: Any,
    ) -> None:
        super().__init__(batch_size, **loading)
        if size and patch_size and size < patch_size:
            raise InputError(f"data.size={size} scales the images to less than data.patch_size={patch_size}.")
        if noise_values and noise != "discrete":
            raise InputError("data.noise_values goes with data.noise=discrete.")
        if noise == "discrete":
            smoothing_noise(noise, noise_level, noise_values)  # to be refused now, if at all
        self.size = size or (None if patch_size else 32)
        self.noise = Noise(noise, noise_level, values=noise_values) if noise else None
        self.patch_size, self.train_images = patch_size, train_images

    @abstractmethod
    def identity(self) -> Any:
        """JSON values that change whenever the images do."""

    @abstractmethod
    def collect(self, channels: int | None, size: int | None) -> Collection:
        """Read the images. With None, they decide the channels themselves, or keep their size."""

    def folders_among(self, classes: list[str], groups: list[int] | None) -> list[str] | None:
        """For a run that took its classes from another level of the same folders, each image's class there."""
        return None

    def name_of(self, place: int) -> str:
        """What a message calls the file, or else the image, with this number."""
        return f"image {place} of {self.source}"

    def load(self) -> Splits[Images]:
        return self._splits(self.channels, self.size, self.patch_size, None)

    def load_for(self, info: Images) -> Splits[Images]:
        """At the run's size, with its classes. Other images than its own are tested whole, unless they come split."""
        return self._splits(info.channels, info.read_size, info.size if info.is_patched else None, info)

    def robustness(self, measure: Callable[[Examples], float], metric: str) -> Media:
        from lehr.tasks.image.robustness import robustness

        return robustness(cast(ImageSet, self.splits.test), measure, metric)

    def inspect(self) -> Media:
        from lehr.tasks.image.outputs import grid

        parts = {split: cast(ImageSet, getattr(self.splits, split)) for split in SPLITS}
        keys = stored_keys(parts["train"].folder)
        seen = {split: keys[part.rows.unique().numpy()] for split, part in parts.items()}
        overlaps = [(split, len(seen[split]), int(np.isin(seen[split], seen["train"]).sum())) for split in SPLITS[1:]]
        classes = [
            (name, *(int((part.labels[part.rows.unique()] == place).sum()) for part in parts.values()))
            for place, name in enumerate(self.splits.info.classes[:30])
        ]
        spread = [part[torch.linspace(0, len(part) - 1, min(10, len(part))).long()].clean for part in parts.values()]
        sheet = torch.cat(
            [torch.nn.functional.pad(row, (0, 0, 0, 0, 0, 0, 0, 10 - len(row)), value=1) for row in spread]
        )
        return {
            "Classes": Table(("class", *SPLITS), classes),
            "Overlap with training": Table(("split", "images", "also trained on"), overlaps),
            "images": grid(sheet, 10, SPLITS),
        }

    def _splits(
        self, channels: int | None, size: int | None, patch_size: int | None, run: Images | None
    ) -> Splits[Images]:
        """`run` describes the data that a stored run was trained on, if these images are read for one."""
        key = fingerprint(_CACHE_FORMAT, self.identity(), channels, size)
        folder = cached_folder("images", key, lambda target: self.collect(channels, size).write(target))
        summary = json.loads((folder / "summary.json").read_bytes())
        count, vector_size = np.load(folder / "vectors.npy", "r").shape
        groups, named = summary["groups"], summary["splits"] or ["train"] * count
        classes, labels = _class_ids(summary["labels"], run.classes if run else [], count)
        if run and len(labels) and labels.max() < 0 and (former := self.folders_among(classes, groups)):
            classes, labels = _class_ids(former, classes, count)
        info = Images(
            channels=summary["shape"][0],
            size=patch_size or size or 0,
            classes=classes,
            vector_size=vector_size,
            has_sources=(folder / "sources").stat().st_size > 0,
            content=summary["content"],
            value_range=summary["value_range"],
            is_patched=bool(patch_size),
            scaled_to=size if patch_size else None,
        )
        if summary["unused"]:
            log.warning("Left out of %s: %s", self.source, ", ".join(summary["unused"]))

        is_own = run is None or run.content == info.content or self.is_the_runs_own
        fold, notes = self.take_fold(), []
        if fold and is_own:
            is_test = np.array(named) == "test"
            rows = fold_rows(fold, folder, labels, is_test, groups, self.val_fraction, self.split_seed)
            notes.append(fold.describe(is_the_test="test" not in named))
            if copies := count - sum(map(len, rows)):
                notes.append(f"Left out {copies:,} images that are copies of test images.")
        elif is_own or "test" in named:
            rows = split_rows(named, groups, self.val_fraction, self.test_fraction, self.split_seed)
            if run is None and not len(rows[0]):
                self._refuse_as_too_few(named.count("train"))
        else:
            rows = [torch.arange(0), torch.arange(0), torch.arange(count)]
        if is_own and self.train_images is not None:
            rows[0] = few_rows(rows[0], self.train_images, self.split_seed)

        train, val, test = (ImageSet(folder, info, part, labels) for part in rows)
        if patch_size:
            shapes = stored_shapes(folder)
            self._require_room_for(patch_size, shapes, groups)
            train, val, test = (PatchSet.of(part, shapes, jitter=part is train) for part in (train, val, test))
            notes.insert(0, f"They give {len(train):,}, {len(val):,} and {len(test):,} patches of {patch_size} pixels.")
        train.noise = self.noise
        counts = {"images": count, "classes": len(classes)} | summary["counts"]
        description = "\n".join([*_describe(self.source, info, counts, rows), *notes])
        content = fingerprint(info.content, *rows, *filter(None, [patch_size]))
        return Splits(info, train, val, test, content, description, counts)

    def _refuse_as_too_few(self, count: int) -> NoReturn:
        remedy = "" if count else " If no name marks a split, set data.split_names=false."
        raise InputError(f"{self.source} has {count} training images, too few to hold any out.{remedy}")

    def _require_room_for(self, patch_size: int, shapes: Tensor, groups: list[int] | None) -> None:
        if too_small := (shapes < patch_size).any(1).nonzero()[:, 0].tolist():
            place = too_small[0]
            name, (height, width) = self.name_of(groups[place] if groups else place), shapes[place].tolist()
            raise InputError(f"{name} is {width} × {height}, too small for data.patch_size={patch_size}.")


def _describe(source: str, info: Images, counts: dict[str, int], rows: list[Tensor]) -> Iterator[str]:
    found = ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items() if number)
    scale = f"{info.read_size} × {info.read_size}" if info.read_size else "at their own size"
    yield f"Read {source}: {found}; in {'grey' if info.channels == 1 else 'colour'}, {scale}."
    if info.classes:
        yield f"The classes are {', '.join(info.classes[:8])}{', …' * (len(info.classes) > 8)}."
    if info.value_range:
        yield "Values run from {:g}, for black, to {:g}.".format(*info.value_range)
    yield f"It is used as {len(rows[0]):,} training, {len(rows[1]):,} validation and {len(rows[2]):,} test images."


def _class_ids(labels: list[str] | None, known: list[str], count: int) -> tuple[list[str], Tensor]:
    """The classes, which are the `known` ones if there are any, and each image's place among them, or −1."""
    if labels is None:
        return [], torch.zeros(count, dtype=torch.int64)
    classes = known or sorted(set(labels), key=lambda name: name.zfill(20 * name.isdigit()))
    places = {name: place for place, name in enumerate(classes)}
    return classes, torch.tensor([places.get(label, -1) for label in labels])
