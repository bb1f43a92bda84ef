"""A user's text as a stream of documents: lines of plain text, or a field of JSON or of a table."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import ijson

from lehr.errors import InputError, advice
from lehr.files.folders import kind_of
from lehr.files.rows import TableOptions
from lehr.files.tables import Layout, TableReader
from lehr.files.text import read_blocks, read_lines

Document: TypeAlias = Sequence[str]
"""One text, or the two of a pair."""

_JSON = (".jsonl", ".ndjson", ".json")
TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
SUFFIXES: tuple[str, ...] = ("", ".txt", ".text", ".md", ".rst", ".tex", ".raw", ".tokens", *_JSON, *TABLES)
SUFFIXES += (".train", ".valid", ".val", ".dev", ".test")

_ARRAY_OF_OBJECTS = re.compile(r'\s*\[\s*\{\s*"[^"\n]*"\s*:')


@dataclass(frozen=True)
class DocumentReader:
    """Reads files' documents. `fields` holds one name, or two for pairs."""

    fields: tuple[str, ...] = ("text",)
    delimiter: str | None = None
    encoding: str | None = None
    quoting: bool | None = None

    def read(self, paths: Iterable[Path]) -> Iterator[Document]:
        for path in paths:
            yield from (document for document in self._documents(path) if all(map(str.strip, document)))

    def json_entries(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]] | None:
        """Each object with its place, if the file is JSON. That shows by how it begins: dumps often have no suffix."""
        start, is_json = next(read_blocks(path, self.encoding, whole_lines=False), ""), kind_of(path) in _JSON
        is_json |= kind_of(path) == "" and bool(re.match(r'\s*(\[\s*"[^"\n]*"\s*[,\]]|\{\s*"[^"\n]*"\s*:)', start))
        if _ARRAY_OF_OBJECTS.match(start) or (is_json and start.lstrip().startswith("[")):
            return (_placed(entry, f"{path}, entry {number}") for number, entry in self._json_array(path))
        return self._json_lines(path) if is_json or _are_objects(start) else None

    def _documents(self, path: Path) -> Iterable[Document]:
        if kind_of(path) in TABLES:
            layout = Layout("a text", dict.fromkeys(self.fields, ()), is_text=True)
            try:
                table = TableReader(
                    path, layout, TableOptions(self.delimiter, True, self.fields, self.encoding, self.quoting)
                )
            except InputError as error:
                error.args = (str(error).replace("no column named", "no column for data.field, which is"),)
                raise
            return (cells for _, cells in table)
        if (entries := self.json_entries(path)) is not None:
            return (self._fields_of(entry, where) for where, entry in entries)
        if self.fields != ("text",):
            raise InputError(f"{path} is plain text, which has no fields. data.field needs JSON or a table.")
        return ((line,) for line in read_lines(path, self.encoding))

    def _json_array(self, path: Path) -> Iterator[tuple[int, Any]]:
        """Entry by entry, so that memory stays flat. An entry that is a text is its own field."""
        entries, done = ijson.sendable_list(), 0
        parser = ijson.items_coro(entries, "item")
        try:
            for block in read_blocks(path, self.encoding, whole_lines=False):
                parser.send(block.encode())
                yield from enumerate(({"text": e} if isinstance(e, str) else e for e in entries), start=done + 1)
                done += len(entries)
                entries.clear()
            parser.close()
        except (ijson.JSONError, UnicodeError) as error:
            raise InputError(
                f"{path}, after entry {done + len(entries)}: not JSON: {str(error).splitlines()[0]}"
            ) from None

    def _json_lines(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, line in enumerate(read_lines(path, self.encoding), start=1):
            if line.strip():
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    entry = None
                yield _placed(entry, f"{path}, line {number}")

    def _fields_of(self, entry: dict[str, Any], where: str) -> Document:
        for field in self.fields:
            if field not in entry:
                raise InputError(f"{where}: no field named {field}; set data.field.{advice(field, entry)}")
            if not isinstance(entry[field], str | None):
                raise InputError(f"{where}: {field} is not text.")
        return [without_surrogates(entry[field] or "") for field in self.fields]


def without_surrogates(text: str) -> str:
    """JSON can spell half a surrogate pair, which is not text to the tokenizer."""
    return text.encode(errors="replace").decode()


def _placed(entry: Any, where: str) -> tuple[str, dict[str, Any]]:
    if not isinstance(entry, dict):
        raise InputError(f"{where}: not a JSON object. Lehr reads one array of objects, or one whole object a line.")
    return where, entry


def _are_objects(start: str) -> bool:
    lines = [line for line in start.split("\n", 20)[:20] if line.strip()][:2]
    return bool(lines) and all(re.match(r'\s*\{\s*"[^"]*"\s*:', line) for line in lines)


def quoted(document: Document) -> str:
    """Its beginning, for a description of the data."""
    return " and ".join(repr(text[:80] + "…" * (len(text) > 80)) for text in document)


def normalised(document: Document) -> bytes:
    """The same for copies, in which case and spacing do not count."""
    return "\n".join(" ".join(text.casefold().split()) for text in document).encode(errors="replace")


def size_of(document: Document, in_letters: bool = False) -> int:
    """In words, or for a script without spaces in letters. A pair counts as one, since it cannot be cut."""
    return 1 if len(document) > 1 else len(document[0] if in_letters else document[0].split())


def cut(
    documents: Iterable[Document], ends: Sequence[int], tolerance: int, in_letters: bool = False
) -> Iterator[tuple[int, Document]]:
    """Each document with the number of its part, for parts that end after `ends` words or letters.

    A document stays whole unless it would overrun its part by more than `tolerance` of them.
    """
    done, part, gap = 0, 0, "" if in_letters else " "
    for document in documents:
        size = size_of(document, in_letters)
        while True:
            while done >= ends[part]:
                part += 1
            room = ends[part] - done
            if size - room <= tolerance:
                break
            units = document[0] if in_letters else document[0].split()
            yield part, (gap.join(units[:room]),)
            document, size, done = (gap.join(units[room:]),), size - room, done + room
        yield part, document
        done += size
