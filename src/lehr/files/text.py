"""Users' text files as a stream of lines, whatever their encoding, line ends and compression."""

import codecs
import gzip
import io
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from lehr.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 2**25
MAX_UNPACKED_BYTES = 2**36
MAX_INFLATION = 200
"""Text packs 3 to 30 times. A file that grows more than this, beyond its first 64 MB, is not text."""

_CHUNK_BYTES = 2**20
_GZIP_MARK = b"\x1f\x8b"
_BYTE_ORDER_MARKS = (  # UTF-32's mark begins with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text file, which may be gzipped, without their ends. The whole file is checked first."""
    encoding = _checked_encoding(path, encoding)
    with _opened(path) as stream:
        for line in io.TextIOWrapper(stream, encoding):
            yield line.rstrip("\n\x1a").removeprefix("\ufeff")  # files that were joined keep their marks


def unpacked_limit(path: Path) -> int:
    return min(MAX_UNPACKED_BYTES, 2**26 + MAX_INFLATION * path.stat().st_size)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP_MARK) else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _chunks(path: Path) -> Iterator[bytes]:
    with _opened(path) as stream:
        total, line_length, limit = 0, 0, unpacked_limit(path)
        while chunk := stream.read(_CHUNK_BYTES):
            total += len(chunk)
            last_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            line_length = len(chunk) - last_end - 1 if last_end >= 0 else line_length + len(chunk)
            if total > limit:
                raise InputError(f"{path} unpacks to more than {limit:,} bytes, the limit for a file of its size.")
            if line_length > MAX_LINE_BYTES:
                raise InputError(f"{path} has a line of more than {MAX_LINE_BYTES:,} bytes, the most that Lehr reads.")
            yield chunk


def _checked_encoding(path: Path, stated: str | None) -> str:
    start = next(_chunks(path), b"")[:4096]
    evident = stated or next((name for mark, name in _BYTE_ORDER_MARKS if start.startswith(mark)), None)
    if evident is None and len(start) >= 8:  # UTF-16 with no mark has a zero beside each Latin letter
        even, odd = (start[offset::2].count(0) / len(start[offset::2]) for offset in (0, 1))
        evident = "utf-16-le" if odd > 0.6 and even < 0.05 else "utf-16-be" if even > 0.6 and odd < 0.05 else None
    if (line := _first_bad_line(path, evident or "utf-8")) is None:
        return evident or "utf-8"
    is_mixed = any(not chunk.decode("utf-8", errors="ignore").isascii() for chunk in _chunks(path))
    if evident is None and not is_mixed and _first_bad_line(path, "cp1252") is None:
        log.warning("%s is not UTF-8, so it is read as Windows-1252. If it is not, set data.encoding.", path)
        return "cp1252"
    raise InputError(
        f"{path}, line {line}: this is not {evident or 'UTF-8'} text. Save it as UTF-8, or set data.encoding."
    )


def _first_bad_line(path: Path, encoding: str) -> int | None:
    try:
        "".encode(encoding)
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    except LookupError:
        raise InputError(f"data.encoding={encoding} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    try:
        for chunk in _chunks(path):
            text = decoder.decode(chunk)
            if "\0" in text:
                raise _not_text(path)
            line += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        content, start = getattr(error, "object", b""), getattr(error, "start", 0)
        if encoding == "utf-8" and b"\0" in content:
            raise _not_text(path) from None
        return line + content.count(b"\n", 0, start)
    return None


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is binary, not text. Save it as CSV or plain text, or set data.encoding.")
