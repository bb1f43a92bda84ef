"""Folders of derived files under `LEHR_CACHE`, each made once, and checked whenever it is used."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lehr.errors import RunError
from lehr.files import locks
from lehr.files.atomic import reporting_write_errors, write_atomically
from lehr.files.locations import cache_home

log = logging.getLogger(__name__)


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, which `fill` writes if it is missing or damaged.

    `key` must change whenever what `fill` writes would. Runs that start together wait for the first.
    """
    if _is_whole(folder := cache_home() / kind / key):
        return folder
    with _naming_the_variable(), reporting_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                if (folder / "checksums").exists():
                    log.warning("The cache %s is damaged, and is made again.", folder)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                write_atomically(folder / "checksums", _checksums(folder))  # last, so that a part never passes
    return folder


@contextmanager
def _naming_the_variable() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise RunError(f"{error}\nThat is Lehr's cache. Set LEHR_CACHE to a writable folder with room.") from error


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / "checksums").read_bytes() == _checksums(folder).encode()
    return False


def _checksums(folder: Path) -> str:
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in sorted(folder.iterdir()) if path.name != "checksums"]
        return "".join(f"{hashlib.file_digest(file, 'sha1').hexdigest()} {Path(file.name).name}\n" for file in files)


def identity(path: Path) -> list[str | int]:
    """What changes when a file does, for a key, without reading the file."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
