"""N-Triples. An IRI's label is the text between its brackets; a literal's or a blank node's is as written."""

import re
from collections.abc import Iterable, Iterator

from lehr.errors import InputError

_NODE = r"<[^<>\s]*>|_:[^\s<]*[^\s<.]"
_LITERAL = r'"(?:[^"\\]|\\.)*"(?:@[a-zA-Z0-9-]+|\^\^<[^<>\s]*>)?'
_STATEMENT = re.compile(rf"\s*({_NODE})\s*(<[^<>\s]*>)\s*({_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\U(000[0-9a-fA-F]{5})|\\.")


def parse_ntriples(lines: Iterable[str], source: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, start=1):
        if match := _STATEMENT.fullmatch(line):
            yield number, [_label(term) for term in match.groups()]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise InputError(f"{source}, line {number}: not an N-Triples statement, <subject> <predicate> <object> .")


def _label(term: str) -> str:
    text = term[1:-1] if term[0] == "<" else term
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    """Escaped letters are spelt out, so that both spellings of a name are one entity."""
    digits = escape[1] or escape[2]
    return chr(int(digits, 16)) if digits and chr(int(digits, 16)).isprintable() else escape[0]
