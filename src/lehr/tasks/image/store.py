"""Images on disk, written as a stream and read through a memory map, with their labels and other conditions."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lehr.core import Splits
from lehr.core.folds import content_keys
from lehr.errors import InputError
from lehr.tasks.image.noise import Noise


@dataclass(frozen=True)
class Images:
    """What a model must know of its images. A datamodule gives it as `splits.info`.

    Args:
        channels: 1 for grey, or 3 for colour.
        size: the side of an example, in pixels. Examples are square.
        classes: their names, in the order of their ids; empty for data without labels.
        vector_size: how many numbers each image's vector has; 0 for data without vectors.
        has_sources: whether each image comes with a second one, as a paired condition needs.
        content: a hash of the pixels, labels and vectors.
        value_range: black and white in images of more than 8 bits, so that `predict` reads others alike.
        is_patched: whether the examples are patches of larger images. `size` is then a patch's.
        scaled_to: the side of the squares from which patches are cut, or None if the images keep their size.
    """

    channels: int
    size: int
    classes: list[str]
    vector_size: int
    has_sources: bool
    content: str
    value_range: list[float] | None = None
    is_patched: bool = False
    scaled_to: int | None = None

    @property
    def read_size(self) -> int | None:
        """The side to which an image file is scaled when it is read, or None if it keeps its size."""
        return self.scaled_to if self.is_patched else self.size


@dataclass
class Collection:
    """What a datamodule finds. `images` and `sources` yield (channels, height, width) bytes; all are in one order.

    Attributes:
        splits: "train", "val" or "test" for each image, if the data comes split.
        groups: a number for each image, if some belong together, as a file's pages do. A group is held out whole.
        unused: the names of arrays that were left out.
    """

    images: Iterable[np.ndarray]
    labels: list[str] | None = None
    vectors: np.ndarray | None = None
    sources: Iterable[np.ndarray] | None = None
    splits: list[str] | None = None
    counts: dict[str, int] = field(default_factory=dict)
    groups: list[int] | None = None
    value_range: tuple[float, float] | None = None
    unused: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        """Fill `folder` with the raw pixels, the vectors, and a summary.json that has the rest."""
        digest, sizes, shape = hashlib.sha256(), {}, ()
        shapes: dict[str, list[tuple[int, ...]]] = {"images": [], "sources": []}
        for name, stream in (("images", self.images), ("sources", self.sources)):
            with (folder / name).open("wb") as file:
                for image in () if stream is None else stream:
                    shape, pixels = image.shape, image.tobytes()
                    shapes[name].append(shape[1:])
                    digest.update(pixels)
                    file.write(pixels)
            sizes[name] = None if stream is None else len(shapes[name])
        for name, values in (("labels", self.labels), ("vectors", self.vectors)):
            sizes[name] = None if values is None else len(values)
        for name, size in sizes.items():
            if size not in (None, sizes["images"]):
                raise InputError(f"there are {sizes['images']:,} images, but {size:,} {name}.")
        if self.sources is not None and shapes["sources"] != shapes["images"]:
            raise InputError("patches need each source to be as high and as wide as its image.")
        if is_ragged := len(set(shapes["images"])) > 1:
            digest.update(json.dumps(shapes["images"]).encode())
        vectors = np.zeros((sizes["images"] or 0, 0)) if self.vectors is None else self.vectors
        np.save(folder / "vectors.npy", vectors.astype(np.float32))
        digest.update(vectors.astype(np.float32).tobytes() + json.dumps([self.labels, shape]).encode())
        summary: dict[str, object] = {
            "shape": shape,
            "shapes": shapes["images"] if is_ragged else None,
            "labels": self.labels,
            "splits": self.splits,
            "counts": self.counts,
            "groups": self.groups,
            "value_range": self.value_range,
            "unused": self.unused,
            "content": digest.hexdigest()[:16],
        }
        (folder / "summary.json").write_text(json.dumps(summary))


def stored_shapes(folder: Path) -> Tensor:
    """(images, 2): the heights and widths in a folder that `Collection.write` has filled."""
    summary, count = json.loads((folder / "summary.json").read_bytes()), len(np.load(folder / "vectors.npy", "r"))
    return torch.tensor(summary.get("shapes") or [summary["shape"][1:]]).expand(count, -1)


def stored_keys(folder: Path, name: str = "images") -> np.ndarray:
    """For each image or source in a written folder, a key that only copies share."""
    areas = stored_shapes(folder).prod(1)
    with (folder / name).open("rb") as file:
        return content_keys(map(file.read, (areas * ((folder / name).stat().st_size // areas.sum())).tolist()))


def require_known_classes(data: Splits) -> None:
    if (data.test.labels < 0).any():  # type: ignore[attr-defined]
        raise InputError(f"the data has a class that this run does not know. It has: {', '.join(data.info.classes)}.")


def finite_vectors(vectors: np.ndarray, source: Path) -> np.ndarray:
    if vectors.dtype.kind not in "buif" or not np.isfinite(vectors).all():
        raise InputError(f"{source}: the vectors must all be finite numbers.")
    return vectors


class Batch(NamedTuple):
    """Images are (batch, channels, size, size) from 0 to 1. What the data lacks has size 0, or is 0.

    Attributes:
        clean: `images` before any noise.
    """

    images: Tensor
    labels: Tensor
    vectors: Tensor
    sources: Tensor
    clean: Tensor


@dataclass
class ImageSet:
    """The images of one split: `rows` of a folder that `Collection.write` has filled."""

    folder: Path
    info: Images
    rows: Tensor
    labels: Tensor
    noise: Noise | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def varies(self) -> bool:
        """Whether an example differs from one fetch to the next."""
        return self.noise is not None

    @property
    def places(self) -> Tensor:
        """Where its examples lie among the stored images, for the key of a cache."""
        return self.rows

    def select(self, indices: Tensor) -> "ImageSet":
        return replace(self, rows=self.rows[indices])

    def steady(self) -> "ImageSet":
        """The same examples, without whatever makes them vary."""
        return replace(self, noise=None)

    def __getitem__(self, indices: Tensor | slice) -> Batch:
        return self._batch(indices, lambda name: self._pixels(name, self.rows[indices].numpy()))

    def _batch(self, indices: Tensor | slice, pixels: Callable[[str], Tensor]) -> Batch:
        clean = pixels("images")
        sources = pixels("sources") if self.info.has_sources else torch.empty(len(clean), 0)
        return Batch(self.noise(clean) if self.noise else clean, *self.conditions(indices), sources, clean)

    def conditions(self, indices: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The labels and vectors of these examples, without reading their pixels."""
        rows = self.rows[indices]
        if not self.info.vector_size:
            return self.labels[rows], torch.empty(len(rows), 0)
        return self.labels[rows], torch.from_numpy(np.load(self.folder / "vectors.npy", "r")[rows.numpy()])

    def _pixels(self, name: str, rows: np.ndarray) -> Tensor:
        stored = np.memmap(self.folder / name, np.uint8, "r")  # mapped anew, so that pages do not pile up in memory
        return torch.from_numpy(stored.reshape(-1, self.info.channels, self.info.size, self.info.size)[rows]) / 255
