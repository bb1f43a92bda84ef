"""A file of questions, answered a piece at a time. Each row keeps its place and its cells, and gains the answer's."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import multimode

import torch

from lehr import progress
from lehr.core import Prediction, Table
from lehr.errors import InputError, TwoReadings, nearest
from lehr.files.answers import DELIMITERS, extended, in_the_commands_keys, require_writable, write_rows
from lehr.files.rows import Delimited, TableOptions, read_rows
from lehr.files.tables import Layout, TableReader, name_and_unit
from lehr.memory import without_cycle_collection
from lehr.tasks.graph import rdf
from lehr.tasks.graph.answers import GIVEN, Answers, Ask
from lehr.tasks.graph.reading import TRIPLES, read_triples

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096
_MOST_UNKNOWN_NAMED = 3
_COLUMNS = {**TRIPLES.columns, "near": ("near entity", "name label head")}
_TITLES = {"score": "Scores", "tail": "Tails", "head": "Heads", "relation": "Relations", "near": "Neighbours"}


class QuestionFile:
    """`header` and `rows` have all the file's columns; `positions` are those of the names that a question gives."""

    def __init__(self, path: Path, ask: Ask | None, options: TableOptions) -> None:
        if not path.is_file():
            raise InputError(f"input={path}: no such file.")
        if ask not in (None, *GIVEN):
            raise InputError(f"ask={ask}: it must be one of {', '.join(GIVEN)}.")
        is_table = not rdf.format_of(path, options.encoding)
        self.path, self.ask = path, ask or (_asked_by(path, options) if is_table else "score")
        given = GIVEN[self.ask]
        if options.columns and len(options.columns) != len(given):
            raise InputError(f"columns must name {len(given)} for ask={self.ask}: {', '.join(given)}.")
        table = read_triples(path, options) if self.ask == "score" else TableReader(path, _layout(self.ask), options)
        self.positions: Sequence[int] = range(len(given))
        self.header, self.rows = ["entity" if part == "near" else part for part in given], iter(table)
        self.has_header = False
        if isinstance(table, TableReader):
            self.positions, self.rows, self.has_header = table.positions, table.whole_rows(), bool(table.header)
            names = dict(zip(table.positions, self.header, strict=True))
            self.header = table.header or [names.get(at, f"column {at}") for at in range(table.width)]
        self.count, self.spoilt, self.faults = 0, 0, list[str]()

    def answered(self, answers: Answers, k: int) -> Iterator[list[Sequence]]:
        """The header, and then pieces of rows. A row with an unknown name gets empty cells."""
        added = answers.columns(self.ask)
        yield [extended(self.header, added)]
        ids = [{label: i for i, label in enumerate(answers.labels(part))} for part in GIVEN[self.ask]]
        blank = [(None,) * len(added)]
        while piece := list(islice(self.rows, _ROWS_AT_ONCE)):
            columns = zip(ids, self.positions, strict=True)
            given = torch.tensor([[known.get(cells[at], -1) for _, cells in piece] for known, at in columns]).T
            is_known = (given >= 0).all(1)
            found = iter(answers.rows(self.ask, given[is_known], k) if is_known.any() else ())
            if not (self.count or self.has_header or (given[0] >= 0).any()):
                self.faults.append(f"If line {piece[0][0]} is a header, add header=true.")
            for row, column in (given < 0).nonzero()[: _MOST_UNKNOWN_NAMED - len(self.faults)].tolist():
                self._note(piece[row], column, answers)
            self.count, self.spoilt = self.count + len(piece), self.spoilt + int((~is_known).sum())
            yield [
                (*cells, *answer)
                for (_, cells), is_answered in zip(piece, is_known.tolist(), strict=True)
                for answer in (next(found) if is_answered else blank)
            ]
        self._report()

    def _note(self, row: tuple[int, Sequence[str]], column: int, answers: Answers) -> None:
        part, name = GIVEN[self.ask][column], row[1][self.positions[column]]
        kind, like = "relation" if part == "relation" else "entity", nearest(name, answers.labels(part), 1)
        remark = f" Did you mean {like[0]}?" if like else ""
        remark = f" To have it predicted, add ask={part}." if name in ("", "?") and self.ask == "score" else remark
        self.faults.append(f"line {row[0]}: the graph has no {kind} {name!r:.100}.{remark}")

    def _report(self) -> None:
        if not self.count:
            raise InputError(f"{self.path} has no rows below its header.")
        if self.spoilt:
            said = f"{self.spoilt:,} of the {self.count:,} rows of {self.path} got no score"
            log.warning("%s, because of a name that the run does not know.\n%s", said, "\n".join(self.faults))


def answer_file(
    answers: Answers, path: Path, out: Path | None, ask: Ask | None, k: int | None, options: TableOptions
) -> Prediction:
    require_writable(out, path, DELIMITERS)
    with in_the_commands_keys(), progress.showing("Answering"), without_cycle_collection():
        questions = QuestionFile(path, ask, options)
        pieces = questions.answered(answers, answer_count(questions.ask, k))
        used = ", ".join(questions.header[at] for at in questions.positions)
        title = f"{_TITLES[questions.ask]} for each row of {path}, given its {used}"
        if out is None:
            header, *rows = (row for piece in pieces for row in piece)
            return Prediction(title, Table(header, rows))
        write_rows(out, pieces)
    return Prediction(title, Table(("file", "rows", "unknown"), [(str(out), questions.count, questions.spoilt)]))


def answer_count(ask: Ask, k: int | None) -> int:
    if k is not None and (ask == "score" or k < 1):
        raise InputError(f"k={k} does nothing here, since a triple has one score." if k > 0 else "k must be 1 or more.")
    return k or 10


def _asked_by(path: Path, options: TableOptions) -> Ask:
    """Three columns or more are triples, and one is entities, unless a header names just two parts of a triple."""
    rows = read_rows(path, 3, options, lambda cells: False)
    sample = [cells for _, cells in islice(rows, 300) if any(cells) and not cells[0].startswith("#")]
    if not (sample := [list(map(str, options.columns))] if options.columns else sample):
        return "score"
    width = max(multimode(map(len, sample)))
    names = {name_and_unit(cell)[0] for cell in next(cells for cells in sample if len(cells) == width)}
    named = {part for part, tiers in _COLUMNS.items() if names & {*" ".join(tiers).split()}}
    pairs: list[Ask] = [ask for ask, parts in GIVEN.items() if len(parts) == 2]
    if found := [ask for ask in pairs if named - {"near"} == {*GIVEN[ask]} and options.header is not False]:
        if width == 2:
            return found[0]
    elif width != 2:
        return "near" if width == 1 else "score"
    readings = {f"ask={ask}": f"a row gives a {' and a '.join(GIVEN[ask])}" for ask in found or pairs}
    if found:
        readings["columns=[HEAD,RELATION,TAIL]"] = "a row gives a whole triple, in these columns"
    elif "near" in named or (isinstance(rows, Delimited) and rows.sign == " "):
        readings["ask=near"] = "a row gives one entity"
    raise TwoReadings(str(path), readings)


def _layout(ask: Ask) -> Layout:
    return Layout("a question", {part: _COLUMNS[part] for part in GIVEN[ask]})
