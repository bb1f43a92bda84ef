"""OpenKE's folder: files of `head tail relation` ids, beside those of the names. Each begins with its count."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lehr.errors import InputError
from lehr.files.folders import kind_of
from lehr.files.text import read_lines


def is_openke(path: Path, encoding: str | None) -> bool:
    if kind_of(path) != ".txt":
        return False
    start = "\n".join(line.strip() for line in islice(read_lines(path, encoding), 2))
    return bool(re.fullmatch(r"\d+\n\d+\s+\d+\s+\d+", start))


def name_files(path: Path) -> list[Path]:
    return [path.with_name(f"{kind}2id.txt") for kind in ("entity", "relation")]


def read_ids(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Without the files of names, the ids are the names."""
    entities, relations = (_names(file, encoding) if file.exists() else None for file in name_files(path))
    for number, ids in _counted(path, encoding, r"(\d+)\s+(\d+)\s+(\d+)", "three ids: head, tail and relation"):
        pairs = ((ids[0], entities), (ids[2], relations), (ids[1], entities))
        try:
            yield number, [id_ if names is None else names[id_] for id_, names in pairs]
        except KeyError as error:
            raise InputError(f"{path}, line {number}: the id {error} has no name in the files beside it.") from None


def _names(path: Path, encoding: str | None) -> dict[str, str]:
    return {id_: name for _, (name, id_) in _counted(path, encoding, r"(.*\S)\s+(\d+)", "a name and its id")}


def _counted(path: Path, encoding: str | None, pattern: str, what: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    stated, found, form = None, 0, re.compile(pattern)
    for number, line in enumerate(map(str.strip, read_lines(path, encoding)), start=1):
        if match := form.fullmatch(line):
            found += 1
            yield number, match.groups()
        elif number == 1 and line.isdigit():
            stated = int(line)
        elif line:
            raise InputError(f"{path}, line {number}: not {what}.")
    if stated not in (None, found):
        raise InputError(f"{path}, line 1, announces {stated:,} rows, but {found:,} follow.")
