"""Labelled texts from a user's tables, from Python's own documentation, and from BANKING77."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pydoc_data import topics
from typing import Any

from lehr.core import HeldOutFraction
from lehr.errors import InputError
from lehr.files.downloads import github_file
from lehr.files.folders import files_at, name_unused
from lehr.files.rows import TableOptions
from lehr.files.splits import by_split
from lehr.tasks.text.data import paragraphs_of
from lehr.tasks.text.datamodule import TextData
from lehr.tasks.text.documents import SUFFIXES, Document, DocumentReader
from lehr.tasks.text.labelled import LabelledData, Source
from lehr.tasks.text.labels import Kind, LabelReader, Row
from lehr.tasks.text.records import SECOND_NAMES, TEXT_NAMES, Column, Records

log = logging.getLogger(__name__)

_LABEL_NAMES = ("label labels", "class category intent target sentiment topic tag tags goldlabel", "score rating y")
_TABLE_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix not in ("", ".md", ".rst", ".tex"))


class LabelledFiles(LabelledData):
    """A user's tables or JSON of texts with labels. conf/data/labelled_text.yaml explains the arguments."""

    def __init__(
        self,
        path: Path,
        field: int | str | None = None,
        second_field: int | str | None = None,
        label_field: int | str | list[int | str] | None = None,
        label_separator: str | None = None,
        kind: Kind | None = None,
        test_fraction: HeldOutFraction = 0.1,
        delimiter: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
        split_names: bool | None = None,
        **tokenising: Any,
    ) -> None:
        super().__init__(**tokenising)
        self.path, self.name, self.split_names, self.test_fraction = Path(path), str(path), split_names, test_fraction
        self.kind, self.separator, self.has_flags = kind, label_separator, isinstance(label_field, list)
        self.options = TableOptions(delimiter, header, None, encoding, quoting)
        self.texts = [Column("text", "field", field, TEXT_NAMES)]
        self.texts += [Column("second", "second_field", second_field)] * (second_field is not None)
        if label_field == []:
            raise InputError("data.label_field=[] names no column. Leave it out to have the labels' column found.")
        stated: list[Any] = label_field if isinstance(label_field, list) else [label_field]
        self.labels = [Column(f"label{at or ''}", "label_field", each, _LABEL_NAMES) for at, each in enumerate(stated)]

    def read(self, kind: Kind | None) -> Source:
        files = by_split(self.path, files_at(self.path, _TABLE_SUFFIXES), self.split_names)
        name_unused(self.path, (file for paths in files.values() for file in paths))
        rows, names, width = {split: list[Row]() for split in files}, list[str](), len(self.texts)
        columns = [*self.texts, *self.labels]
        for split, path in ((split, path) for split, paths in files.items() for path in paths):
            records = Records(path, columns, self.options)
            rows[split] += _rows_of(records, width)
            if not names:
                names = records.names
                self._warn_of_a_second_text(records)
                if records.is_named:  # so that a test file without labels is not read by position
                    columns = [replace(column, stated=name) for column, name in zip(columns, names, strict=True)]
        everything = [row for each in rows.values() for row in each]
        reader = LabelReader.of(everything, self.kind or kind, self.separator, names[width:] * self.has_flags)

        def is_usable(row: Row) -> bool:
            return all(row.document) and reader.has_target(row)

        usable = {split: list(filter(is_usable, each)) for split, each in rows.items()}
        if empty := [split for split in usable if not usable[split]]:
            raise InputError(f"{files[empty[0]][0]} has no row with both a text and a label.")
        if skipped := [row.place for row in everything if not is_usable(row)]:
            log.warning("Rows without a text or a label are left out: %s, from %s.", f"{len(skipped):,}", skipped[0])
        return Source(usable, reader, names[:width])

    def _warn_of_a_second_text(self, records: Records) -> None:
        for name in records.header if len(self.texts) == 1 else ():
            if name.casefold().replace("_", "") in SECOND_NAMES[0].split() and name not in records.names:
                log.warning("Only %s is read. For pairs of texts, set data.second_field=%s.", records.names[0], name)


def _rows_of(records: Records, texts: int) -> Iterator[Row]:
    for place, cells in records:
        if any(cells):
            wanted = [cells[at].strip() for at in records.positions]
            yield Row(place, wanted[:texts], wanted[texts:])


_TOPICS = {
    "debugger": ["debugger"],
    "strings": ["string-methods", "formatstrings", "strings"],
    "special methods": ["specialnames"],
    "statements": ["compound", "assignment", "import", "raise"],
    "containers": ["typesseq", "typesmapping"],
}


class PythonTopics(LabelledData):
    """Each paragraph of some parts of Python's documentation, labelled with its part."""

    name = "the documentation that ships with Python"
    usual_vocab_size = 2000

    def read(self, kind: Kind | None) -> Source:
        found = dict.fromkeys(
            (paragraph, label)
            for label, keys in _TOPICS.items()
            for key in keys
            for paragraph in paragraphs_of(topics.topics.get(key, ""))
            if len(paragraph.split()) >= 8
        )
        uses = Counter(paragraph for paragraph, _ in found)
        rows = [Row(label, [paragraph], [label]) for paragraph, label in found if uses[paragraph] == 1]
        return Source({"train": rows}, LabelReader("single"), ["text"])


_POLYAI = ("PolyAI-LDN/task-specific-datasets", "57ec275d8078af65b7731c2a98be812d844a6d6b")
_BANKING = {
    split: github_file("banking77", *_POLYAI, f"banking_data/{split}.csv", sha256)
    for split, sha256 in [
        ("train", "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"),
        ("test", "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"),
    ]
}


class Banking77(LabelledData):
    name = "BANKING77"

    def read(self, kind: Kind | None) -> Source:
        columns: Sequence[Column] = [Column("text", "field", "text"), Column("label", "label_field", "category")]
        tables = {split: Records(file.fetch(), columns, TableOptions()) for split, file in _BANKING.items()}
        return Source(
            {split: list(_rows_of(each, 1)) for split, each in tables.items()}, LabelReader("single"), ["text"]
        )


class Banking77Text(TextData):
    """BANKING77's training questions without their labels, to pre-train on. Its test questions have no part in it."""

    source = "BANKING77's training text"

    def identities(self) -> dict[str, Any]:
        return {"train": _BANKING["train"].sha256}

    def documents(self, split: str) -> Iterator[Document]:
        """Interleaved, as the file is sorted by label and the held-out text is cut from the end."""
        documents = list(DocumentReader().read([_BANKING["train"].fetch()]))
        return (document for start in range(20) for document in documents[start::20])
