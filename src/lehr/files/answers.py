"""What `lehr predict RUN input=FILE out=FILE` has in common for all families that answer a row at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lehr.errors import InputError
from lehr.files.atomic import write_pieces
from lehr.files.rows import TableOptions
from lehr.files.spreadsheets import to_csv

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def require_writable(out: Path | None, source: Path | None, suffixes: Collection[str]) -> None:
    if out and out.suffix.lower() not in suffixes:
        raise InputError(f"out={out}: its name must end in {', '.join(suffixes)}.")
    if out and source and out.resolve() == source.resolve():
        raise InputError(f"{source} is the input. Write to another file.")


def extended(header: Sequence[str], added: Iterable[str]) -> list[str]:
    """The input's header, followed by the added names. One that is taken gets `new_` before it."""

    def unused(name: str) -> str:
        return unused(f"new_{name}") if name in header else name

    return [*header, *map(unused, added)]


def write_rows(out: Path, pieces: Iterable[Iterable[Sequence[Any]]]) -> None:
    write_pieces(out, (to_csv(piece, DELIMITERS[out.suffix.lower()]) for piece in pieces))


@contextmanager
def in_the_commands_keys(*more: str) -> Iterator[None]:
    """Reword a reader's errors for `lehr predict`, where `data.delimiter` is just `delimiter`."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for key in (*vars(TableOptions()), *more):
            message = message.replace(f"data.{key}", key)
        raise InputError(message) from None
