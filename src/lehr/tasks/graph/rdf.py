"""RDF. An IRI's label is its full text; a literal's or a blank node's is as N-Triples writes it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lehr.errors import InputError
from lehr.files.folders import kind_of
from lehr.files.rows import BINARY_SUFFIXES
from lehr.files.text import read_blocks

_SUFFIXES = (".nt", ".nq", ".ttl", ".trig", ".n3")
_DIRECTIVE = re.compile(r"^\s*(@?prefix\s+[\w.-]*:|@?base)\s*<[^\s>]*>", re.IGNORECASE | re.MULTILINE)


def format_of(path: Path, encoding: str | None) -> str | None:
    """Its usual suffix, if the file is RDF. Turtle shows by its directives under any name."""
    if kind_of(path) in (*_SUFFIXES, *BINARY_SUFFIXES):
        return kind_of(path)[1:] if kind_of(path) in _SUFFIXES else None
    return "ttl" if _DIRECTIVE.search(next(read_blocks(path, encoding), "")[:4096]) else None


class _Utf8(io.RawIOBase):
    def __init__(self, blocks: Iterator[str]) -> None:
        self.blocks, self.block = blocks, io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if not (content := self.block.read(size)):
            self.block = io.BytesIO(next(self.blocks, "").encode())
        return content or self.block.read(size)


def read_statements(path: Path, suffix: str, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    import pyoxigraph as rdf

    unnamed: dict[str, str] = {}

    def label(term: Any) -> str:
        if type(term) is rdf.NamedNode:
            return term.value
        if type(term) is rdf.BlankNode and suffix not in ("nt", "nq") and re.fullmatch("[0-9a-f]{24,32}", term.value):
            return unnamed.setdefault(term.value, f"_:unnamed{len(unnamed)}")  # the parser names them at random
        return str(term)

    stream: Any = _Utf8(read_blocks(path, encoding, whole_lines=False))
    try:
        for number, each in enumerate(rdf.parse(stream, rdf.RdfFormat.from_extension(suffix), lenient=True), start=1):
            yield number, [label(each.subject), label(each.predicate), label(each.object)]
    except SyntaxError as error:
        line = (error.lineno or 1) - ("line jumps" in error.msg)  # that fault is noticed on the next line
        raise InputError(f"{path}, line {line}: not RDF: {error.msg.partition(': ')[2]}.") from None
