"""Folders of derived files under `LEHR_CACHE`, each made once and either whole or absent."""

import shutil
from collections.abc import Callable
from pathlib import Path

import filelock

from lehr.files.atomic import PARTIAL_SUFFIX, flush_to_disk, reporting_write_errors
from lehr.files.locations import cache_home


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """`key` must change whenever what `fill` writes would. Runs that start together wait for the first."""
    folder = cache_home() / kind / key
    if folder.is_dir():
        return folder
    partial = folder.with_suffix(PARTIAL_SUFFIX)
    with reporting_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    for path in partial.iterdir():
                        flush_to_disk(path)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder


def identity(path: Path) -> list[str | int]:
    """What changes when a file does, for a key, without reading the file."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
