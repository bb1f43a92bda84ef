"""Images in NumPy's files, read through memory maps so that memory does not grow with their number."""

import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from lehr import progress
from lehr.errors import InputError
from lehr.files.locations import cache_home
from lehr.files.splits import parted
from lehr.files.text import naming_faults
from lehr.tasks.image.ranges import Range, as_bytes, range_of
from lehr.tasks.image.reading import MAX_PIXELS, squared
from lehr.tasks.image.store import Collection, finite_vectors

_IMAGES, _LABELS = ("images", "x", "data", "imgs", "image", "img"), ("labels", "y", "targets", "label", "target")


class ArrayFile:
    """An .npz, or an .npy as one that holds `images`."""

    def __init__(self, path: Path) -> None:
        self.path, self.used = path, dict[str, np.ndarray]()
        self.unpacked = tempfile.TemporaryDirectory(dir=cache_home())
        self.names = {"images": ""}
        if path.suffix.lower() == ".npz":
            with naming_faults(path), zipfile.ZipFile(path) as archive:
                self.names = {name.removesuffix(".npy"): name for name in archive.namelist()}

    def find(self, split: str, *words: str) -> str | None:
        """The array that is named for this split, or for none, and has the first of these words that any has."""
        own = [name for name in self.names if parted(name)[0] == (split,) * bool(split)]
        words_of = {name: re.findall("[A-Z]?[a-z]+|[A-Z]+", name) for name in own}
        bare = {name: "_".join(word for word in words_of[name] if not parted(word)[0]) for name in own}
        rest = {name: (bare[name] if split else name).casefold() for name in own}
        return next((name for word in words for name in own if rest[name] == word), None)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.used:
            place = Path(self.unpacked.name, f"{len(self.used)}.npy") if self.names[name] else self.path
            with naming_faults(self.path):
                if self.names[name]:
                    with zipfile.ZipFile(self.path) as archive, place.open("wb") as file:
                        shutil.copyfileobj(archive.open(self.names[name]), file)
                self.used[name] = np.load(place, "r", allow_pickle=False)
        return self.used[name]

    def stack(self, name: str) -> np.ndarray:
        """(images, height, width, channels)."""
        array = self[name]
        if (
            array.ndim not in (3, 4)
            or not array.size
            or array.dtype.kind not in "buif"
            or math.prod(array.shape[1:]) > MAX_PIXELS
        ):
            raise InputError(
                f"{self.path}: {name} is {array.dtype} {array.shape}, not numbers of shape (n, height, width[, 3])."
            )
        if array.ndim == 4 and min(array.shape[1], array.shape[3]) > 4:
            raise InputError(
                f"{self.path}: an entry of {name} is {array.shape[1:]}, which has no axis of 1 to 4 channels."
            )
        return array[..., None] if array.ndim == 3 else array if array.shape[3] <= 4 else array.transpose(0, 2, 3, 1)

    def range(self, names: list[str]) -> Range:
        stacks = list(map(self.stack, names))
        if all(stack.dtype == np.uint8 for stack in stacks) and any(stack.max() > 1 for stack in stacks):
            return 0, 255
        return range_of(stacks, f"{self.path}: {', '.join(names)}")

    def images(self, name: str, channels: int, size: int | None, value_range: Range) -> Iterator[np.ndarray]:
        for number, entry in enumerate(stack := self.stack(name)):
            progress.at(f"{self.path}: {name}", number, len(stack))
            if entry.dtype.kind == "f" and not np.isfinite(entry).all():
                raise InputError(f"{self.path}: {name}[{number}] has pixels that are not finite.")
            pixels = as_bytes(entry, value_range)
            yield squared(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), channels, size)

    def labels(self, name: str) -> list[str]:
        labels = np.array(self[name])
        if labels.size != len(np.atleast_1d(labels)):
            raise InputError(f"{self.path}: {name} is {labels.shape}, but each image needs one label.")
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(np.int64)
        return labels.astype(str).flatten().tolist()


def collect_arrays(
    path: Path, channels: int | None, size: int | None, stated: Range | None, by_name: bool | None
) -> Collection:
    """`images` with optional `labels`, `vectors` and `sources`; or `x_train`, `y_train`, `x_test` and so on."""
    file = ArrayFile(path)
    parts = {
        split: (images, file.find(split, *_LABELS))
        for split in ("train", "val", "test")
        if (images := file.find(split, *_IMAGES, ""))
    }
    only = next(iter(file.names)) if len(file.names) == 1 and not parts else None
    if "train" not in parts and (images := file.find("", *_IMAGES, "arr_0") or only):
        parts = {"train": (images, file.find("", *_LABELS, "arr_1"))} | parts
    if not parts:
        raise InputError(f"{path} has no array named images; it has {', '.join(file.names) or 'none'}.")
    stacks = [images for images, _ in parts.values()]
    channels = channels or (1 if all(file.stack(name).shape[3] < 3 for name in stacks) else 3)
    labels = [file.labels(name) for _, name in parts.values() if name]
    vectors, sources = file.find("", "vectors"), file.find("", "sources")
    value_range = stated or file.range(stacks)
    return Collection(
        chain.from_iterable(file.images(name, channels, size, value_range) for name in stacks),
        list(chain(*labels)) if labels else None,
        finite_vectors(np.array(file[vectors]).reshape(len(file[vectors]), -1), path) if vectors else None,
        file.images(sources, channels, size, stated or file.range([sources])) if sources else None,
        [split for split, (name, _) in parts.items() for _ in range(len(file[name]))] if by_name is not False else None,
        value_range=stated,
        unused=[name for name in file.names if name not in (*file.used, sources)],
    )
