"""Writes that leave the old file or the new one, whenever they are cut short."""

import os
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lehr.errors import RunError

PARTIAL_SUFFIX = ".partial"

_PAUSES = [0.01 * 2**attempt for attempt in range(13)]  # over a minute in all, since a checkpoint takes long to read


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes `path`'s place once the block has filled it.

    It lies beside the target, because a rename is atomic only within one file system.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    with reporting_write_errors(path):
        try:
            yield partial
            flush_to_disk(partial)
            _replace(partial, path)
            if os.name == "posix":
                flush_to_disk(path.parent, os.O_RDONLY)
        finally:
            with suppress(OSError):
                partial.unlink()


def _replace(partial: Path, path: Path) -> None:
    """Rename, and on Windows try again while a reader, such as a report or a virus scanner, has the file open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        try:
            partial.replace(path)
        except PermissionError:
            time.sleep(pause)
        else:
            return
    partial.replace(path)


def set_aside(path: Path) -> Path:
    """Rename a damaged file, which is never deleted, and return its new path."""
    aside = path.with_name(f"{path.stem}.{secrets.token_hex(2)}.damaged")
    with reporting_write_errors(aside), suppress(FileNotFoundError):
        path.rename(aside)
    return aside


def remove_partial_files(folder: Path) -> None:
    """Delete the temporary files that a killed process has left in a folder."""
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_output(path: Path, content: str | bytes | memoryview) -> None:
    """`write_atomically` for a file that a user asked for, whose folder may not exist yet."""
    write_atomically(with_its_folder(path), content)


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """`write_output` for text that is made as it is written, and may not fit in memory."""
    with replacing(with_its_folder(path)) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


def with_its_folder(path: Path) -> Path:
    """The same path, once its folder has been made."""
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def flush_to_disk(path: Path, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
