"""Datamodules for text: a user's files, Python's own documentation, and WikiText-2."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from pathlib import Path
from pydoc_data import topics
from typing import Any

from lehr.core import HeldOutFraction, fingerprint
from lehr.files.cache import identity
from lehr.files.downloads import github_file
from lehr.files.folders import files_at, name_unused
from lehr.files.splits import by_split
from lehr.tasks.text.datamodule import TextData
from lehr.tasks.text.documents import SUFFIXES, Document, DocumentReader


class TextFiles(TextData):
    """A user's file, or a folder that is read in the order of its names. conf/data/text.yaml has the arguments."""

    def __init__(
        self,
        path: Path,
        field: str = "text",
        second_field: str | None = None,
        val_fraction: HeldOutFraction = 0.05,
        test_fraction: HeldOutFraction = 0.05,
        delimiter: str | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
        split_names: bool | None = None,
        **tokenising: Any,
    ) -> None:
        super().__init__(**tokenising)
        self.path, self.source, self.has_pairs = path, str(path), second_field is not None
        self.val_fraction, self.test_fraction = val_fraction, test_fraction
        self.reader = DocumentReader((field, second_field) if second_field else (field,), delimiter, encoding, quoting)
        self.split_names = split_names

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        found = by_split(self.path, files_at(self.path, SUFFIXES), self.split_names)
        name_unused(self.path, (file for paths in found.values() for file in paths))
        return found

    def identities(self) -> dict[str, Any]:
        return {split: [asdict(self.reader), *map(identity, paths)] for split, paths in self.files.items()}

    def documents(self, split: str) -> Iterator[Document]:
        return self.reader.read(self.files[split])


class PythonDocs(TextData):
    source = "the documentation that ships with Python"
    usual_vocab_size = 2000

    def identities(self) -> dict[str, Any]:
        return {"train": fingerprint(topics.topics)}

    def documents(self, split: str) -> Iterator[Document]:
        """Paragraphs. Many topics repeat others, and a repeat could fall into both training and test."""
        return ((paragraph,) for paragraph in dict.fromkeys(chain(*map(paragraphs_of, topics.topics.values()))))


def paragraphs_of(topic: str) -> list[str]:
    parts = (re.sub(r"[-=*+|]{3,}", "", " ".join(part.split())).strip() for part in topic.split("\n\n"))
    return [part for part in parts if part]


_EXAMPLES = ("pytorch/examples", "77f55b912142e11fcfdf5b530231fb9c52f181e8")
_WIKITEXT = {
    split: github_file("wikitext2", *_EXAMPLES, f"word_language_model/data/wikitext-2/{name}.txt", sha256)
    for split, name, sha256 in [
        ("train", "train", "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f"),
        ("val", "valid", "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8"),
        ("test", "test", "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0"),
    ]
}


class WikiText2(TextData):
    source = "WikiText-2"

    def identities(self) -> dict[str, Any]:
        return {split: file.sha256 for split, file in _WIKITEXT.items()}

    def documents(self, split: str) -> Iterator[Document]:
        return DocumentReader().read([_WIKITEXT[split].fetch()])
