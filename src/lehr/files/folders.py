"""Which files a user's `data.path` stands for."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from lehr.errors import InputError

log = logging.getLogger(__name__)

_NOT_DATA = re.compile(r"(readme|licen[cs]e|dataset_infos?|dataset_dict)(\.\w+)?|state\.json|_success", re.IGNORECASE)


def files_at(path: Path, suffixes: Collection[str] | None, key: str = "data.path") -> list[Path]:
    """The file itself; or, sorted, the files of these kinds (packed too) in the folder and below it."""
    if not path.exists():
        raise InputError(f"{key}={path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    of_kind = (file for file in visible_files(path) if suffixes is None or kind_of(file) in suffixes)
    if not (files := [file for file in of_kind if not _NOT_DATA.fullmatch(file.name)]):
        raise InputError(f"{key}={path} has no files of data ({', '.join(filter(None, suffixes or ['any kind']))}).")
    return files


def name_unused(path: Path, used: Iterable[Path]) -> int:
    """Warn of every file that is left out, or of its whole folder, and count them."""
    kept = {place for file in used for place in (file, *file.parents)}
    unused = [file for file in visible_files(path) if file not in kept] if path.is_dir() else []
    tops = dict.fromkeys(next(p for p in (*reversed(file.parents), file) if p not in kept) for file in unused)
    kinds = Counter(top.suffix for top in tops if top.is_file())
    names = [f"{top.relative_to(path).as_posix()}{'/' * top.is_dir()}" for top in tops if kinds[top.suffix] <= 20]
    if names := names + [f"{count:,} files named *{kind}" for kind, count in kinds.items() if count > 20]:
        log.warning("Left out of %s: %s", path, ", ".join(names))
    return len(unused)


def visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files below a folder, sorted, without hidden ones. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return []
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from error
    return [file for e in entries for file in (visible_files(e, above | {real}) if e.is_dir() else [e] * e.is_file())]


def kind_of(path: Path) -> str:
    """A file's suffix in lower case, less that of its compression. A shard's number is none."""
    return re.sub(r"^\.\d[\w-]*$", "", Path(re.sub(r"\.(gz|zst|bz2|xz)$", "", path.name.lower())).suffix)
