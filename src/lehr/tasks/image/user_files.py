"""A user's images: a folder whose subfolders are classes, or an .npz."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lehr.errors import InputError
from lehr.files.folders import SPLIT_NAMES, files_at, visible_files
from lehr.files.rows import read_rows
from lehr.tasks.image.arrays import ArrayFile
from lehr.tasks.image.reading import SUFFIXES, is_grey, read_image
from lehr.tasks.image.store import Collection

_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}


@dataclass
class ImageFolder:
    """Subfolders named train, valid and test are splits; those below them, or any others, are classes."""

    path: Path
    sources: Path | None
    vectors: Path | None

    def __post_init__(self) -> None:
        self.files = files_at(self.path, SUFFIXES)
        self.source_files = files_at(self.sources, SUFFIXES, "data.sources") if self.sources else []

    def collect(self, channels: int | None, size: int) -> Collection:
        channels = channels or (1 if all(map(is_grey, self.files + self.source_files)) else 3)
        folders = [file.relative_to(self.path).parts[:-1] for file in self.files]
        splits = [_SPLIT_OF.get(parts[0].casefold(), "") if parts else "" for parts in folders]
        labels = [(*parts[all(splits) :], "")[0] for parts in folders]
        if any(labels) and not all(labels):
            raise InputError(
                f"{self.files[labels.index('')]} is in no class's folder, though other images are. Move it."
            )

        def read(files: list[Path]) -> Iterator[np.ndarray]:
            return (read_image(file, channels, size) for file in files)

        return Collection(
            read(self.files),
            labels if all(labels) else None,
            self._vectors(self.vectors) if self.vectors else None,
            read(self._partners(self.sources)) if self.sources else None,
            splits if all(splits) else None,
            {"skipped_files": len(visible_files(self.path)) - len(self.files)},
        )

    def _partners(self, sources: Path) -> list[Path]:
        by_name = {file.relative_to(sources).with_suffix(""): file for file in self.source_files}
        names = [file.relative_to(self.path).with_suffix("") for file in self.files]
        if missing := [name for name in names if name not in by_name]:
            raise InputError(f"data.sources={sources} has no image named {missing[0]}.")
        return [by_name[name] for name in names]

    def _vectors(self, table: Path) -> np.ndarray:
        names = [file.relative_to(self.path).as_posix() for file in self.files]
        rows, vectors = {cells[0]: (line, cells[1:]) for line, cells in read_rows(table, 2) if cells}, []
        for name in names:
            if name not in rows:
                raise InputError(f"data.vectors={table} has no row that starts with {name}.")
            line, cells = rows[name]
            try:
                vectors.append([float(cell.replace(",", ".")) for cell in cells])
            except ValueError as error:
                raise InputError(f"{table}, line {line}: {error}.") from None
            if len(cells) != len(vectors[0]):
                raise InputError(f"{table}, line {line}: {len(cells)} numbers, but others have {len(vectors[0])}.")
        return _finite(np.array(vectors), table)


def collect_arrays(path: Path, channels: int | None, size: int) -> Collection:
    """`images` with optional `labels`, `vectors` and `sources`; or `x_train`, `y_train`, `x_test` and so on."""
    file = ArrayFile(path)
    parts = {
        split: (images, file.find(f"y_{name}", f"{name}_labels"))
        for name, split in _SPLIT_OF.items()
        if (images := file.find(f"x_{name}", f"{name}_images"))
    }
    if not parts:
        images = file.find("images", "x", "data", "imgs", "arr_0") or (
            next(iter(file.names)) if len(file.names) == 1 else None
        )
        if images is None:
            raise InputError(f"{path} has no array named images; it has {', '.join(file.names) or 'none'}.")
        parts = {"": (images, file.find("labels", "y", "targets", "arr_1"))}
    channels = channels or (1 if all(file.is_grey(images) for images, _ in parts.values()) else 3)
    labels = [_labels(file, name) for _, name in parts.values() if name]
    vectors = file.whole("vectors") if file.find("vectors") else None
    return Collection(
        chain.from_iterable(file.images(images, channels, size) for images, _ in parts.values()),
        list(chain(*labels)) if labels else None,
        None if vectors is None else _finite(vectors.reshape(len(vectors), -1), path),
        file.images("sources", channels, size) if file.find("sources") else None,
        None if "" in parts else [split for split, (images, _) in parts.items() for _ in range(file.count(images))],
    )


def _labels(file: ArrayFile, name: str) -> list[str]:
    labels = file.whole(name)
    if labels.size != len(np.atleast_1d(labels)):
        raise InputError(f"{file.path}: {name} is {labels.shape}, but each image needs one label.")
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    return labels.astype(str).flatten().tolist()


def _finite(vectors: np.ndarray, source: Path) -> np.ndarray:
    if vectors.dtype.kind not in "buif" or not np.isfinite(vectors).all():
        raise InputError(f"{source}: the vectors must all be finite numbers.")
    return vectors
