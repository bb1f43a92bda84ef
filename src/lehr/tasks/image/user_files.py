"""A user's folder of images, whose subfolders are splits and classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lehr import progress
from lehr.errors import InputError, TwoReadings
from lehr.files.folders import files_at, name_unused
from lehr.files.rows import TableOptions, read_rows
from lehr.files.splits import by_split, parted
from lehr.files.tables import NUMBER
from lehr.tasks.image.ranges import Range, range_of
from lehr.tasks.image.reading import SUFFIXES, Kind, deep_values, kind_of_image, read_image
from lehr.tasks.image.store import Collection, finite_vectors


@dataclass
class ImageFolder:
    """Folders that are named for splits are splits. The outermost of the others that differ are the classes."""

    path: Path
    sources: Path | None
    vectors: Path | None
    by_name: bool | None = None

    def __post_init__(self) -> None:
        files = files_at(self.path, SUFFIXES)
        found = by_split(self.path, files, self._names_count(files) if self.by_name is None else self.by_name)
        self.is_split = len(found) > 1 or sum(map(len, found.values())) < len(files)
        self.split_of = {file: split for split, paths in found.items() for file in paths}
        self.files = [file for file in files if file in self.split_of]
        self.skipped = name_unused(self.path, self.files)
        self.source_files = files_at(self.sources, SUFFIXES, "data.sources") if self.sources else []

    def _names_count(self, files: list[Path]) -> bool | None:
        """Whether folders' names mark splits, or None for the usual rule. A class may be called `train`, too."""
        folders = [list(map(parted, parts)) for parts in {file.parent.relative_to(self.path).parts for file in files}]
        leaves = {file.parent.name for file in files if file.parent != self.path}
        marked = sorted(name for name in leaves if parted(name)[0] and not parted(name)[1])
        plain = sorted(name for name in leaves if not parted(name)[0])
        if not (plain and marked) or any(splits for names in folders for splits, _ in names[:-1]):
            return None
        if len(plain) > 1 and all(parted(name)[0] == ("train",) for name in marked):
            return False
        splits = f"{', '.join(marked)} for splits, and {', '.join(plain)!s:.100} for none"
        readings = {"data.split_names=false": "each folder is a class", "data.split_names=true": splits}
        raise TwoReadings(f"the folders of {self.path}", readings)

    def collect(self, channels: int | None, size: int | None, stated: Range | None) -> Collection:
        sources = self._partners(self.sources) if self.sources else []
        kinds = {file: kind_of_image(file) for file in self.files + sources}
        channels = channels or (1 if all(kind.is_grey for kind in kinds.values()) else 3)
        owners = [place for place, file in enumerate(self.files) for _ in kinds[file].pages]
        labels, ranges = self._labels(), _ranges(self.files, kinds, stated, self.path)

        def read(files: list[Path], ranges: dict[str, Range]) -> Iterator[np.ndarray]:
            for place, file in enumerate(files):
                progress.at(self.path, place, len(files))
                yield from (
                    read_image(file, channels, size, ranges.get(kinds[file].depth), page) for page in kinds[file].pages
                )

        if stated and not any(kind.depth for kind in kinds.values()):
            raise InputError(f"data.value_range would do nothing: the images in {self.path} have 8 bits.")
        return Collection(
            read(self.files, ranges),
            labels and [labels[place] for place in owners],
            self._vectors(self.vectors)[owners] if self.vectors else None,
            read(sources, _ranges(sources, kinds, stated, self.sources)) if self.sources else None,
            [self.split_of[self.files[place]] for place in owners],
            {"skipped_files": self.skipped},
            owners if len(owners) > len(self.files) else None,
            next(iter(ranges.values())) if len(ranges) == 1 else None,
        )

    def _labels(self) -> list[str] | None:
        folders = _unwrapped([list(file.relative_to(self.path).parts[:-1]) for file in self.files])
        for file, parts in zip(self.files, folders, strict=True) if self.is_split else ():
            for at in [at for at, name in enumerate(parts) if self.split_of[file] in parted(name)[0]][:1]:
                is_doubled = parts[at + 1 : -1][:1] == [parts[at]]
                parts[:] = parts[at + 1 + is_doubled :] or parts[:at]
        folders = _unwrapped(folders)
        if any(folders) and not all(folders):
            raise InputError(
                f"{self.files[folders.index([])]} is in no class's folder, though other images are. Move it."
            )
        return [parts[0] for parts in folders] if all(folders) else None

    def _partners(self, sources: Path) -> list[Path]:
        """For each image, the source of the same name."""
        by_name = {file.relative_to(sources).with_suffix(""): file for file in self.source_files}
        names = [file.relative_to(self.path).with_suffix("") for file in self.files]
        if missing := [name for name in names if name not in by_name]:
            raise InputError(f"data.sources={sources} has no image named {missing[0]}.")
        return [by_name[name] for name in names]

    def _vectors(self, table: Path) -> np.ndarray:
        def is_telling(cells: list[str]) -> bool:
            return all(map(NUMBER.fullmatch, cells[1:]))

        rows = {cells[0]: (line, cells[1:]) for line, cells in read_rows(table, 2, TableOptions(), is_telling) if cells}
        vectors: list[list[float]] = []
        for name in (file.relative_to(self.path).as_posix() for file in self.files):
            if name not in rows:
                raise InputError(f"data.vectors={table} has no row that starts with {name}.")
            line, cells = rows[name]
            try:
                vectors.append([float(cell.replace(",", ".")) for cell in cells])
            except ValueError as error:
                raise InputError(f"{table}, line {line}: {error}.") from None
            if len(cells) != len(vectors[0]):
                raise InputError(f"{table}, line {line}: {len(cells)} numbers, but others have {len(vectors[0])}.")
        return finite_vectors(np.array(vectors), table)


def _unwrapped(folders: list[list[str]]) -> list[list[str]]:
    """Without the folders that hold all the others, such as unzipping makes."""
    while folders and all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    return folders


def _ranges(files: Sequence[Path], kinds: dict[Path, Kind], stated: Range | None, source: object) -> dict[str, Range]:
    """The values of black and white, by depth: one range for images of whole numbers, and one for real ones."""

    def values(depth: str) -> Iterator[np.ndarray]:
        return (deep_values(file, page) for file in files if kinds[file].depth == depth for page in kinds[file].pages)

    return {depth: stated or range_of(values(depth), source) for depth in {kinds[file].depth for file in files} - {""}}
