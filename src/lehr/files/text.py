"""Users' text files as a stream, whatever their encoding, line ends and compression."""

import functools
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer
from xopen import xopen

from lehr import progress
from lehr.errors import InputError
from lehr.files.cache import identity

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 2**25
MAX_UNPACKED_BYTES = 2**36
MAX_INFLATION = 200
"""Text packs 3 to 30 times. A file that grows more than this, beyond its first 64 MB, is not text."""

_BLOCK = 2**18
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def read_blocks(path: Path, encoding: str | None = None, whole_lines: bool = True) -> Iterator[str]:
    """The text in pieces that end where a line does, with one kind of line end."""
    encoding, line, length = encoding or _encoding_of(path, *identity(path) if path.exists() else ()), 1, 0
    with naming_faults(path), path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
        text = io.TextIOWrapper(stream, encoding, "surrogateescape")
        while block := text.read(_BLOCK) + text.readline(MAX_LINE_BYTES * whole_lines):
            if len(block) - block.rfind("\n", 0, -1) > MAX_LINE_BYTES:
                raise InputError(f"{path} has a line of more than {MAX_LINE_BYTES:,} bytes, the most that Lehr reads.")
            if "\0" in block:
                raise InputError(f"{path} is binary, not text. Save it as CSV or plain text, or set data.encoding.")
            if not block.isascii() and (bad := re.search("[\udc80-\udcff]", block)):
                line += block.count("\n", 0, bad.start())
                raise InputError(f"{path}, line {line}: this is not {encoding} text. Mend it, or set data.encoding.")
            refuse_if_inflated(path, length := length + len(block))
            line += block.count("\n")
            progress.at(path, file.tell(), path.stat().st_size)
            yield block.replace("\ufeff", "").replace("\x1a", "")  # files that were joined keep their marks


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return (line for block in read_blocks(path, encoding) for line in block.removesuffix("\n").split("\n"))


@functools.lru_cache
def _encoding_of(path: Path, *version: object) -> str:
    """Guess the encoding from the first piece that is not ASCII. `version` only keys the cache.

    Text in a wide encoding has zero bytes, and no other text has.
    """
    with naming_faults(path), path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
        while (sample := stream.read(_BLOCK)) and sample.isascii() and b"\0" not in sample:
            refuse_if_inflated(path, stream.tell())
        sample += b"" if b"\0" in sample else stream.readline(_BLOCK)
    decoded = sample.decode(errors="replace")  # where most odd bytes are UTF-8's, the others are faults
    has_utf8 = len(decoded) - len(decoded.encode("ascii", "ignore")) >= 2 * decoded.count("\ufffd")
    known, most_mess = (_WIDE, 1) if b"\0" in sample else (["utf_16", "utf_8" if has_utf8 else "cp1252"], 100)
    match = charset_normalizer.from_bytes(sample, cp_isolation=known, threshold=most_mess).best()
    if match and match.encoding == "cp1252":
        log.warning("%s is not UTF-8, so it is read as Windows-1252. If it is not, set data.encoding.", path)
    return "UTF-8" if match is None or match.encoding == "utf_8" else match.encoding


def refuse_if_inflated(path: Path, size: int) -> None:
    if size > (limit := min(MAX_UNPACKED_BYTES, 2**26 + MAX_INFLATION * path.stat().st_size)):
        raise InputError(f"{path} unpacks to more than {limit:,} bytes, the limit for a file of its size.")


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turn any error in reading the file into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason.rstrip('.')}.") from error
