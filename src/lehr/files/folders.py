"""Which files a user's `data.path` stands for."""

import logging
from collections.abc import Collection
from pathlib import Path

from lehr.errors import InputError

log = logging.getLogger(__name__)

SPLIT_NAMES = {"train": ("train", "training"), "val": ("valid", "val", "validation", "dev"), "test": ("test",)}
_NOT_DATA = ("readme", "license", "licence")


def files_at(path: Path, suffixes: Collection[str], key: str = "data.path") -> list[Path]:
    """The file itself; or, sorted, the files of these kinds (gzipped too) in the folder and below it."""
    if not path.exists():
        raise InputError(f"{key}={path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    visible = visible_files(path)
    is_data = {file: kind_of(file) in suffixes and file.stem.casefold() not in _NOT_DATA for file in visible}
    if not any(is_data.values()):
        raise InputError(f"{key}={path} has no files that end in {', '.join(filter(None, suffixes))}.")
    if skipped := [file.name for file in visible if not is_data[file]]:
        names = ", ".join(skipped[:3]) + ", …" * (len(skipped) > 3)
        log.warning("Skipped %d other file%s in %s: %s", len(skipped), "s" * (len(skipped) > 1), path, names)
    return [file for file in visible if is_data[file]]


def visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files below a folder, sorted, without hidden ones. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return []
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from error
    files = []
    for entry in entries:
        files += visible_files(entry, above | {real}) if entry.is_dir() else [entry] * entry.is_file()
    return files


def split_files(folder: Path) -> dict[str, Path]:
    """The files named for a split, such as train.txt or wiki.valid.raw, under "train", "val" and "test"."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
    found = {}
    for split, names in SPLIT_NAMES.items():
        matches = [path for path in files if set(path.name.casefold().split(".")) & set(names)]
        if len(matches) > 1:
            raise InputError(f"{folder} has {' and '.join(path.name for path in matches)}. Keep one of them there.")
        if matches:
            found[split] = matches[0]
    return found


def kind_of(path: Path) -> str:
    """A file's suffix in lower case, not counting .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
