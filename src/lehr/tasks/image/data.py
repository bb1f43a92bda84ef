"""Datamodules for images: a user's files, drawn glyphs, and Fashion-MNIST."""

from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from PIL import Image
from pydantic import NonNegativeInt, PositiveInt

from lehr.core import HeldOutFraction, Splits
from lehr.errors import InputError, TwoReadings
from lehr.files.cache import identity
from lehr.tasks.image import fashion_mnist
from lehr.tasks.image.arrays import collect_arrays
from lehr.tasks.image.datamodule import ImageData, Side
from lehr.tasks.image.glyphs import CHARACTERS, draw_glyphs
from lehr.tasks.image.reading import squared
from lehr.tasks.image.store import Collection, Images
from lehr.tasks.image.user_files import ImageFolder


class ImageFiles(ImageData):
    """A user's folder of images, or an .npz or .npy file. conf/data/images.yaml explains the arguments."""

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
    """`count` capital letters and digits, drawn on the spot, so that nothing need be downloaded."""

    source = "letters and digits drawn from matplotlib's fonts"

    def __init__(self, count: PositiveInt = 7200, size: Side = 28, **loading: Any) -> None:
        super().__init__(size, **loading)
        self.count = count

    def identity(self) -> Any:
        return ["glyphs", self.count, version("matplotlib"), version("pillow")]

    def collect(self, channels: int | None, size: int | None) -> Collection:
        characters = [CHARACTERS[i % len(CHARACTERS)] for i in range(self.count)]
        return Collection((image.repeat(channels or 1, 0) for image in draw_glyphs(characters, size or 28)), characters)


class FashionMnist(ImageData):
    """70,000 grey images of ten kinds of garment. Validation takes 5% of the 60,000 for training.

    In plain code, `FashionMnist().splits.test[:100]` gives a `Batch`, with its `images` and `labels`.
    """

    source = "Fashion-MNIST"

    def __init__(self, size: Side = 28, **loading: Any) -> None:
        super().__init__(size, **loading)

    def identity(self) -> Any:
        return [file.sha256 for file in fashion_mnist.FILES.values()]

    def collect(self, channels: int | None, size: int | None) -> Collection:
        (train, train_labels), (test, test_labels) = fashion_mnist.read("train"), fashion_mnist.read("t10k")
        return Collection(
            (squared(Image.fromarray(image), channels or 1, size) for image in chain(train, test)),
            [fashion_mnist.GARMENTS[label] for label in chain(train_labels, test_labels)],
            splits=["train"] * len(train) + ["test"] * len(test),
        )
