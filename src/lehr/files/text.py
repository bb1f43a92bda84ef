"""Users' text files as lines, whatever their encoding, line ends and compression."""

import codecs
import gzip
import logging
import zlib
from pathlib import Path

from lehr.errors import InputError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2**31

_GZIP_MARK = b"\x1f\x8b"
_BYTE_ORDER_MARKS = (  # UTF-32's mark begins with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The lines of a text file, which may be gzipped."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MARK) else file
            content = bytearray()
            while chunk := stream.read(2**24):
                content += chunk
                if len(content) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{path} holds more than {MAX_UNPACKED_BYTES:,} bytes, the most that Lehr reads.")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    return decode_lines(content, str(path), encoding)


def decode_lines(content: bytes | bytearray, source: str, encoding: str | None = None) -> list[str]:
    text = _decode(content, source, encoding)
    if "\0" in text:
        raise InputError(f"{source} is not a text file. Save it as CSV or plain text, or set data.encoding.")
    # str.splitlines would also split at form feeds and U+2028, which may be part of a label.
    return text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _decode(content: bytes | bytearray, source: str, encoding: str | None) -> str:
    encoding = encoding or next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), None)
    try:
        return content.decode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"data.encoding={encoding} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        has_real_utf8 = not content.decode("utf-8", errors="ignore").isascii()
        if encoding is None and not has_real_utf8:
            if b"\0" not in content:
                log.warning("%s is not UTF-8, so it is read as Windows-1252. If not, set data.encoding.", source)
            return _decode(content, source, "cp1252")
        raise InputError(
            f"{source}, line {line}: this is not {encoding or 'UTF-8'} text. Save it as UTF-8, or set data.encoding."
        ) from None
