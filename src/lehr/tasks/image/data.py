"""Datamodules for images: a user's files, drawn glyphs, and Fashion-MNIST."""

import gzip
import json
import logging
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from PIL import Image
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from lehr.core import DataModule, Examples, HeldOutFraction, Media, Splits, Table, fingerprint, streams
from lehr.core.data import SPLITS
from lehr.core.smoothing import ValueCount, smoothing_noise
from lehr.errors import InputError, TwoReadings
from lehr.files.cache import cached_folder, identity
from lehr.files.downloads import github_file
from lehr.tasks.image.arrays import collect_arrays
from lehr.tasks.image.folds import fold_rows
from lehr.tasks.image.glyphs import CHARACTERS, draw_glyphs
from lehr.tasks.image.noise import Noise, NoiseKind
from lehr.tasks.image.patches import PatchSet
from lehr.tasks.image.reading import squared
from lehr.tasks.image.store import Collection, Images, ImageSet, stored_keys, stored_shapes
from lehr.tasks.image.user_files import ImageFolder

log = logging.getLogger(__name__)

Side = Annotated[int, Field(ge=4, le=1024)]

_CACHE_FORMAT = 2


class ImageData(DataModule[Images]):
    """A subclass collects its images. The splits that it does not name are drawn from the training images."""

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
        **loading: Any,
    ) -> None:
        """With a `patch_size` and no `size`, images keep their own."""
        super().__init__(**loading)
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
    def collect(self, channels: int | None, size: int | None) -> Collection: ...

    def folders_among(self, classes: list[str], groups: list[int] | None) -> list[str] | None:
        """For a run that took its classes from another level of the same folders, each image's class there."""
        return None

    def name_of(self, place: int) -> str:
        """Of the file, or else the image, with this number."""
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
        key = fingerprint(_CACHE_FORMAT, self.identity(), channels, size)
        folder = cached_folder("images", key, lambda target: self.collect(channels, size).write(target))
        summary = json.loads((folder / "summary.json").read_bytes())
        count, vector_size = np.load(folder / "vectors.npy", "r").shape
        classes, labels = _class_ids(summary["labels"], run.classes if run else [], count)
        if run and len(labels) and labels.max() < 0 and (former := self.folders_among(classes, summary["groups"])):
            classes, labels = _class_ids(former, classes, count)
        has_sources = (folder / "sources").stat().st_size > 0
        info = Images(
            summary["shape"][0],
            patch_size or size or 0,
            classes,
            vector_size,
            has_sources,
            summary["content"],
            summary["value_range"],
        )
        info = replace(info, is_patched=True, scaled_to=size) if patch_size else info
        if summary["unused"]:
            log.warning("Left out of %s: %s", self.source, ", ".join(summary["unused"]))
        named_splits = summary["splits"] or ["train"] * count
        is_own = run is None or run.content == info.content or self.is_the_runs_own
        fold = self.take_fold()
        if fold := fold if is_own else None:
            is_test = np.array(named_splits) == "test"
            rows = fold_rows(fold, folder, labels, is_test, summary["groups"], self.val_fraction, self.split_seed)
        elif not is_own and "test" not in named_splits:
            rows = [torch.arange(0), torch.arange(0), torch.arange(count)]
        else:
            rows = self._rows(named_splits, summary["groups"], is_training=run is None)
        copies, rows[0] = count - sum(map(len, rows)), self._kept(rows[0]) if is_own else rows[0]
        train, val, test = (ImageSet(folder, info, part, labels) for part in rows)
        if patch_size:
            shapes = stored_shapes(folder)
            for place in (shapes < patch_size).any(1).nonzero()[:1, 0].tolist():
                name, (height, width) = self.name_of((summary["groups"] or range(count))[place]), shapes[place].tolist()
                raise InputError(f"{name} is {width} × {height}, too small for data.patch_size={patch_size}.")
            train, val, test = (PatchSet.of(part, shapes, jitter=part is train) for part in (train, val, test))
        train.noise = self.noise
        counts = {"images": count, "classes": len(classes)} | summary["counts"]
        found = ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items() if number)
        remarks = f"The classes are {', '.join(classes[:8])}{', …' * (len(classes) > 8)}.\n" * bool(classes)
        remarks += "Values run from {:g}, for black, to {:g}.\n".format(*info.value_range) if info.value_range else ""
        scale = f"{size} × {size}" if size else "at their own size"
        description = (
            f"Read {self.source}: {found}; in {'grey' if info.channels == 1 else 'colour'}, {scale}.\n"
            f"{remarks}"
            f"It is used as {len(rows[0]):,} training, {len(rows[1]):,} validation and {len(rows[2]):,} test images."
        )
        if patch_size:
            description += f"\nThey give {len(train):,}, {len(val):,} and {len(test):,} patches of {patch_size} pixels."
        description += f"\n{fold.describe(is_the_test='test' not in named_splits)}" if fold else ""
        if fold and copies:
            description += f"\nLeft out {copies:,} images that are copies of test images."
        content = fingerprint(info.content, *rows, *filter(None, [patch_size]))
        return Splits(info, train, val, test, content, description, counts)

    def _kept(self, rows: Tensor) -> Tensor:
        if self.train_images is None:
            return rows
        if self.train_images > len(rows):
            raise InputError(f"data.train_images={self.train_images}, but there are only {len(rows):,}.")
        order = torch.randperm(len(rows), generator=streams.generator(self.split_seed, "few"))
        return rows[order[: self.train_images].sort().values]

    def _rows(self, named: list[str], groups: list[int] | None, is_training: bool) -> list[Tensor]:
        rows = {split: torch.tensor([i for i, name in enumerate(named) if name == split]).long() for split in SPLITS}
        owners = torch.tensor(groups)[rows["train"]] if groups else rows["train"]
        if len(owners.unique()) < len(SPLITS):  # one file's pages are all there is
            owners = rows["train"]
        units = owners.unique()
        pool = units[torch.randperm(len(units), generator=streams.generator(self.split_seed, "split"))]
        for split, fraction in (("val", self.val_fraction), ("test", self.test_fraction)):
            if split not in named:
                taken, pool = pool.tensor_split([max(1, round(fraction * len(units)))])
                rows[split] = taken if owners is rows["train"] else rows["train"][torch.isin(owners, taken)]
        if len(pool) == 0 and is_training:
            remedy = "" if len(rows["train"]) else " If no name marks a split, set data.split_names=false."
            raise InputError(
                f"{self.source} has {len(rows['train'])} training images, too few to hold any out.{remedy}"
            )
        return [rows["train"][torch.isin(owners, pool)], rows["val"], rows["test"]]


def _class_ids(labels: list[str] | None, known: list[str], count: int) -> tuple[list[str], Tensor]:
    """The classes, which are the `known` ones if there are any, and each image's place among them, or −1."""
    if labels is None:
        return [], torch.zeros(count, dtype=torch.int64)
    classes = known or sorted(set(labels), key=lambda name: name.zfill(20 * name.isdigit()))
    places = {name: place for place, name in enumerate(classes)}
    return classes, torch.tensor([places.get(label, -1) for label in labels])


class ImageFiles(ImageData):
    def __init__(
        self,
        path: Path,
        channels: Literal[1, 3] | None = None,
        sources: Path | None = None,
        vectors: Path | None = None,
        val_fraction: HeldOutFraction = 0.05,
        test_fraction: HeldOutFraction = 0.05,
        split_seed: NonNegativeInt = 0,
        split_names: bool | None = None,
        value_range: tuple[float, float] | None = None,
        **images: Any,
    ) -> None:
        super().__init__(**images)
        if value_range and value_range[0] >= value_range[1]:
            raise InputError("data.value_range must give the value of black, and then a higher one for white.")
        self.split_names, self.value_range = split_names, value_range
        self.path, self.channels, self.sources, self.vectors, self.source = path, channels, sources, vectors, str(path)
        self.val_fraction, self.test_fraction, self.split_seed = val_fraction, test_fraction, split_seed

    @cached_property
    def folder(self) -> ImageFolder:
        return ImageFolder(self.path, self.sources, self.vectors, self.split_names)

    def identity(self) -> Any:
        if not self.path.is_file():
            if self.vectors and not self.vectors.is_file():
                raise InputError(f"data.vectors={self.vectors}: no such file.")
            files = [*self.folder.files, *self.folder.source_files, *filter(None, [self.vectors])]
            return [
                str(self.path),
                self.split_names,
                self.value_range,
                self.folder.skipped,
                *([str(file), *identity(file)] for file in files),
            ]
        if self.path.suffix.lower() not in (".npz", ".npy"):
            raise InputError(f"data.path={self.path} must be a folder of images, or an .npz or .npy file.")
        if self.sources or self.vectors:
            raise InputError("with an .npz file, sources and vectors are arrays of those names in it.")
        return [self.split_names, self.value_range, *identity(self.path)]

    def collect(self, channels: int | None, size: int | None) -> Collection:
        if self.path.is_file():
            return collect_arrays(self.path, channels, size, self.value_range, self.split_names)
        return self.folder.collect(channels, size, self.value_range)

    def name_of(self, place: int) -> str:
        return super().name_of(place) if self.path.is_file() else str(self.folder.files[place])

    def folders_among(self, classes: list[str], groups: list[int] | None) -> list[str] | None:
        tops = [file.relative_to(self.path).parts[0] for file in self.folder.files] if self.path.is_dir() else []
        return [tops[place] for place in groups or range(len(tops))] if {*tops} <= {*classes} and tops else None

    def load_for(self, info: Images) -> Splits[Images]:
        """Other images may be too few or too dark to tell their range, which is then the run's."""
        try:
            return super().load_for(info)
        except TwoReadings as error:
            if not (info.value_range and "value_range" in error.former):
                raise
            self.value_range = (info.value_range[0], info.value_range[1])
            return super().load_for(info)


class Glyphs(ImageData):
    source = "letters and digits drawn from matplotlib's fonts"

    def __init__(self, count: PositiveInt = 7200, size: Side = 28, **loading: Any) -> None:
        super().__init__(size, **loading)
        self.count = count

    def identity(self) -> Any:
        return ["glyphs", self.count, version("matplotlib"), version("pillow")]

    def collect(self, channels: int | None, size: int | None) -> Collection:
        characters = [CHARACTERS[i % len(CHARACTERS)] for i in range(self.count)]
        return Collection((image.repeat(channels or 1, 0) for image in draw_glyphs(characters, size or 28)), characters)


_FASHION = {
    name: github_file(
        "fashion_mnist",
        "zalandoresearch/fashion-mnist",
        "b2617bb6d3ffa2e429640350f613e3291e10b141",
        f"data/fashion/{name}-ubyte.gz",
        sha256,
    )
    for name, sha256 in {
        "train-images-idx3": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    }.items()
}
_GARMENTS = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


class FashionMnist(ImageData):
    source = "Fashion-MNIST"

    def __init__(self, size: Side = 28, **loading: Any) -> None:
        super().__init__(size, **loading)

    def identity(self) -> Any:
        return [file.sha256 for file in _FASHION.values()]

    def collect(self, channels: int | None, size: int | None) -> Collection:
        def read(kind: str, header_bytes: int) -> list[np.ndarray]:
            contents = (gzip.decompress(_FASHION[f"{part}-{kind}"].fetch().read_bytes()) for part in ("train", "t10k"))
            return [np.frombuffer(content, np.uint8, offset=header_bytes) for content in contents]

        train, test = read("labels-idx1", 8)
        pixels = (image for part in read("images-idx3", 16) for image in part.reshape(-1, 28, 28))
        return Collection(
            (squared(Image.fromarray(image), channels or 1, size) for image in pixels),
            [_GARMENTS[label] for label in (*train, *test)],
            splits=["train"] * len(train) + ["test"] * len(test),
        )
