"""Answering `lehr predict` for one text, or for a file of them a piece at a time, so that memory stays flat."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from lehr import progress
from lehr.core import Prediction, Table
from lehr.errors import InputError
from lehr.files.answers import DELIMITERS, extended, in_the_commands_keys, require_writable, write_rows
from lehr.files.atomic import replacing, with_its_folder
from lehr.files.rows import TableOptions
from lehr.files.tables import name_and_unit
from lehr.tasks.text.documents import Document
from lehr.tasks.text.encoder_task import EncoderTask
from lehr.tasks.text.records import SECOND_NAMES, TEXT_NAMES, Column, Records
from lehr.tasks.text.texts import Texts, Tokens, for_whole_texts

log = logging.getLogger(__name__)

Answer: TypeAlias = Sequence[Sequence[Any]] | str
"""A text's rows, or why it has none, in words that follow "the text"."""

_ROWS_AT_ONCE = 2048


class Question(ABC):
    """Something that `predict` can ask of each text, with the columns of its answer."""

    title: str
    columns: Sequence[str]
    suffixes: Sequence[str] = tuple(DELIMITERS)
    cut = 0
    """How many texts so far were answered from their beginning alone."""

    def __init__(self, task: EncoderTask, most_tokens: int) -> None:
        self.task, self.most_tokens = task, most_tokens
        self.tokenizer = for_whole_texts(task.tokenizer.to_str(), most_tokens)

    @abstractmethod
    def answers(self, documents: Sequence[Document]) -> list[Answer]: ...

    def each(self, documents: Sequence[Document], compute: Callable[[Texts], Tensor]) -> Tensor:
        """What `compute` gives for each document, in their order."""
        tokens = Tokens(documents, self.tokenizer)
        self.cut += tokens.cut
        batches = tokens.batches()
        results = torch.cat([compute(move_data_to_device(batch, self.task.device)).cpu() for batch in batches])
        return results[torch.cat([batch.numbers for batch in batches]).argsort()]


class Embedding(Question):
    title, columns, suffixes = "Embeddings", ("embedding",), (".npy",)

    def answers(self, documents: Sequence[Document]) -> list[Answer]:
        return [[(vector,)] for vector in self.each(documents, self.task.encoder.embed).float().numpy()]


def asked(ask: str | None, usual: str, out: Path | None, k: int | None) -> str:
    """What is asked: `ask`, or else an embedding if `out` is an .npy file, or else the `usual`."""
    ask = ask or ("embedding" if out and Path(out).suffix.lower() == ".npy" else usual)
    if k is not None and ask != usual:
        raise InputError(f"k={k} does nothing here, since a text has one {ask}.")
    return ask


def text_columns(
    field: str | int | None, second_field: str | int | None, trained_on: Sequence[str] = ()
) -> list[Column]:
    """The columns to read. `trained_on` has the names of those that the run read, which are looked for first."""
    names = [name_and_unit(name)[0] for name in trained_on]
    first = Column("text", "field", _position_or_name(field), (*names[:1], *TEXT_NAMES))
    second = Column("second", "second_field", _position_or_name(second_field), (*names[1:], *SECOND_NAMES))
    return [first, second] if second_field is not None or trained_on[1:] else [first]


def _position_or_name(field: str | int | None) -> str | int | None:
    """A short string of digits is a position, since the command line gives positions as text too."""
    return int(field) if isinstance(field, str) and field.isdecimal() and len(field) < 4 else field


def answer(
    question: Question,
    text: str | None,
    second: str | None,
    path: Path | None,
    out: Path | None,
    columns: Sequence[Column],
    options: TableOptions,
) -> Prediction:
    """Answer for one text or pair, or for each row of the file at `path`."""
    path, out = path and Path(path), out and Path(out)
    if (text is None) == (path is None) or (path and second is not None):
        raise InputError("give either text=TEXT, with second=TEXT for a pair, or input=FILE.")
    require_writable(out, path, question.suffixes)
    if path:
        if not path.is_file():
            raise InputError(f"input={path}: no such file.")
        with in_the_commands_keys("field", "second_field"), progress.showing("Answering"):
            return _AnsweredFile(question, Records(path, columns, options)).prediction(out)
    given = {column.key: column.stated for column in columns} | vars(options)
    if idle := [key for key, value in given.items() if value is not None]:
        raise InputError(f"{idle[0]} does nothing without input=FILE.")
    document = [str(each) for each in (text, second) if each is not None]
    (rows,) = question.answers([document]) if all(map(str.strip, document)) else ["is empty."]
    if isinstance(rows, str):
        raise InputError(f"the text {rows}")
    if question.cut:
        log.warning("The text was cut to %d tokens.", question.most_tokens)
    if out is None:
        return Prediction(" ".join(document), Table(question.columns, _plain(rows)))
    _write(out, question, question.columns, [rows])
    return Prediction(" ".join(document), Table(("file", "rows"), [(str(out), len(rows))]))


class _AnsweredFile:
    """Each row keeps its place and its cells, and gains the answer's. One that has no answer gets empty cells."""

    def __init__(self, question: Question, records: Records) -> None:
        self.question, self.records = question, records
        self.count, self.unanswered, self.first_fault = 0, 0, ""

    def prediction(self, out: Path | None) -> Prediction:
        question, records = self.question, self.records
        title = f"{question.title} for each row of {records.path}, from its {' and '.join(records.names)}"
        header = extended(records.header, question.columns)
        if first := records.doubtful_row:
            log.warning("The first row, %.200s, is answered too. If it is a header, add header=true.", first)
        if out is None:
            return Prediction(title, Table(header, [row for piece in self._pieces() for row in _plain(piece)]))
        _write(out, question, header, self._pieces())
        if records.blank_lines and isinstance(question, Embedding):
            log.warning("%s has no rows for the blank lines of %s (%s).", out, records.path, records.blank_lines)
        return Prediction(title, Table(("file", "rows", "unanswered"), [(str(out), self.count, self.unanswered)]))

    def _pieces(self) -> Iterator[list[Sequence[Any]]]:
        question, rows, blank = self.question, iter(self.records), [(None,) * len(self.question.columns)]
        while piece := list(islice(rows, _ROWS_AT_ONCE)):
            documents = [[cells[at] for at in self.records.positions] for _, cells in piece]
            filled = [document for document in documents if all(map(str.strip, document))]
            found, answered = iter(question.answers(filled) if filled else ()), list[Sequence[Any]]()
            for (place, cells), document in zip(piece, documents, strict=True):
                if isinstance(added := next(found) if all(map(str.strip, document)) else "is empty.", str):
                    self.first_fault = self.first_fault or f"{place}: the text {added}"
                    self.unanswered, added = self.unanswered + 1, blank
                answered += [(*cells, *each) for each in added]
            self.count += len(piece)
            progress.stage(f"Answered {self.count:,} rows")
            yield answered
        self._report()

    def _report(self) -> None:
        if self.unanswered == self.count:
            raise InputError(self.first_fault or f"{self.records.path} has no texts.")
        if self.unanswered:
            counts = f"{self.unanswered:,} of the {self.count:,}"
            log.warning("There is no answer for %s rows. %s", counts, self.first_fault)
        if self.question.cut:
            log.warning(
                "%s of the texts had to be cut to %d tokens.", f"{self.question.cut:,}", self.question.most_tokens
            )


def _plain(rows: Iterable[Sequence[Any]]) -> list[Sequence[Any]]:
    return [tuple(cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in row) for row in rows]


def _write(out: Path, question: Question, header: Sequence[str], pieces: Iterable[Sequence[Sequence[Any]]]) -> None:
    if not isinstance(question, Embedding):
        write_rows(out, (piece for part in ([[header]], pieces) for piece in part))
        return
    missing = np.full_like(question.answers([["a"]])[0][0][0], np.nan)
    layout, count = {"descr": missing.dtype.str, "fortran_order": False}, 0
    with replacing(with_its_folder(out)) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, layout | {"shape": (0, len(missing))})  # it leaves room to grow
        for piece in pieces:
            file.write(np.stack([missing if row[-1] is None else row[-1] for row in piece]).data)
            count += len(piece)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, layout | {"shape": (count, len(missing))})
