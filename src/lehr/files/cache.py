"""Folders of derived files under `LEHR_CACHE`, each made once, and checked whenever it is used."""

import logging
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock

from lehr.files.atomic import reporting_write_errors, write_atomically
from lehr.files.locations import cache_home

log = logging.getLogger(__name__)


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """`key` must change whenever what `fill` writes would. Runs that start together wait for the first."""
    if _is_whole(folder := cache_home() / kind / key):
        return folder
    with reporting_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                if (folder / "checksums").exists():
                    log.warning("The cache %s is damaged, and is made again.", folder)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                write_atomically(folder / "checksums", _checksums(folder))  # last, so that a part never passes
    return folder


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / "checksums").read_bytes() == _checksums(folder).encode()
    return False


def _checksums(folder: Path) -> str:
    sums = {path: 0 for path in sorted(folder.iterdir()) if path.name != "checksums"}
    for path in sums:
        with path.open("rb") as file:
            while block := file.read(2**20):
                sums[path] = zlib.crc32(block, sums[path])
    return "".join(f"{value:08x} {path.name}\n" for path, value in sums.items())


def identity(path: Path) -> list[str | int]:
    """What changes when a file does, for a key, without reading the file."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
