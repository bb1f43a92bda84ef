"""A user's text as a stream of documents: lines of plain text, or a field of JSON Lines or of a table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from lehr.errors import InputError, advice
from lehr.files.folders import kind_of
from lehr.files.tables import Layout, TableOptions, TableReader
from lehr.files.text import read_lines

Document: TypeAlias = Sequence[str]
"""One text, or the two of a pair."""

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
SUFFIXES = ("", ".txt", ".text", ".md", ".rst", ".tex", ".raw", ".tokens", *_JSON_LINES, *_TABLES)


@dataclass(frozen=True)
class DocumentReader:
    """`fields` holds one name, or two for pairs."""

    fields: tuple[str, ...] = ("text",)
    delimiter: str | None = None
    encoding: str | None = None

    def read(self, paths: Iterable[Path]) -> Iterator[Document]:
        for path in paths:
            yield from (document for document in self._documents(path) if all(map(str.strip, document)))

    def _documents(self, path: Path) -> Iterable[Document]:
        if kind_of(path) in _JSON_LINES:
            return self._json_lines(path)
        if kind_of(path) in _TABLES:
            layout = Layout("a text", dict.fromkeys(self.fields, ()), cells_may_be_empty=True)
            delimiter = self.delimiter or ("\t" if kind_of(path) == ".tsv" else None)
            try:
                table = TableReader.open(path, layout, TableOptions(delimiter, True, self.fields, self.encoding))
            except InputError as error:
                raise InputError(str(error).replace("no column named", "no column for data.field, which is")) from None
            return (cells for _, cells in table)
        if self.fields != ("text",):
            raise InputError(f"{path} is plain text, which has no fields. data.field needs JSON Lines or a table.")
        return ((line,) for line in read_lines(path, self.encoding))

    def _json_lines(self, path: Path) -> Iterator[Document]:
        for number, line in enumerate(read_lines(path, self.encoding), start=1):
            if not line.strip():
                continue
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                entry = None
            if not isinstance(entry, dict):
                raise InputError(f"{path}, line {number}: not a JSON object. JSON Lines has one whole object a line.")
            for field in self.fields:
                if field not in entry:
                    raise InputError(
                        f"{path}, line {number}: no field named {field}; set data.field.{advice(field, entry)}"
                    )
                if not isinstance(entry[field], str | None):
                    raise InputError(f"{path}, line {number}: {field} is not text.")
            # JSON can spell half a surrogate pair, which is not text to the tokenizer.
            yield [(entry[field] or "").encode(errors="replace").decode() for field in self.fields]


def size_of(document: Document) -> int:
    """In words; a pair counts as one, since it cannot be cut."""
    return len(document[0].split()) if len(document) == 1 else 1


def cut(documents: Iterable[Document], ends: Sequence[int], tolerance: int) -> Iterator[tuple[int, Document]]:
    """Each document with the number of its part, for parts that end after `ends` words.

    A document stays whole unless it would overrun its part by more than `tolerance` words.
    """
    done, part = 0, 0
    for document in documents:
        size = size_of(document)
        while True:
            while done >= ends[part]:
                part += 1
            room = ends[part] - done
            if size - room <= tolerance:
                break
            words = document[0].split()
            yield part, (" ".join(words[:room]),)
            document, size, done = (" ".join(words[room:]),), size - room, done + room
        yield part, document
        done += size
