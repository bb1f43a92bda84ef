"""The published graphs: where their files are, and the rows in them."""

import csv
import tarfile

from lehr.core.data import SPLITS
from lehr.files.downloads import RemoteFile, github_file
from lehr.tasks.graph.reading import Rows

_CONVE = ("TimDettmers/ConvE", "f3c0eb286025410fa5b4c04696c918264163d0ca")
_CODEX = ("tsafavi/codex", "3132e426c2a6b643b70bad679905a3a6270be440")
_FILE_NAMES = dict(zip(SPLITS, ("train.txt", "valid.txt", "test.txt"), strict=True))

ARCHIVES = {
    name: github_file(name, *_CONVE, file, sha256)
    for name, file, sha256 in [
        ("umls", "umls.tar.gz", "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"),
        ("fb15k237", "FB15k-237.tar.gz", "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"),
        ("wn18rr", "WN18RR.tar.gz", "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"),
    ]
}
CODEX_S = {
    split: github_file("codex_s", *_CODEX, f"data/triples/codex-s/{_FILE_NAMES[split]}", sha256)
    for split, sha256 in [
        ("train", "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59"),
        ("val", "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c"),
        ("test", "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1"),
    ]
}
CODEX_S_FALSE = {
    split: github_file("codex_s", *_CODEX, f"data/triples/codex-s/{file}_negatives.txt", sha256)
    for split, file, sha256 in [
        ("val", "valid", "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f"),
        ("test", "test", "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22"),
    ]
}


def rows(name: str) -> dict[str, Rows]:
    if name == "codex_s":
        contents = {split: file.fetch().read_bytes() for split, file in CODEX_S.items()}
    else:
        with tarfile.open(ARCHIVES[name].fetch()) as archive:
            members = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        contents = {split: members[file_name] for split, file_name in _FILE_NAMES.items()}
    return {split: _tabbed(content) for split, content in contents.items()}


def false_rows(name: str) -> dict[str, Rows]:
    """Triples that are known to be false. Only CoDEx has them, and they are downloaded only once they are read."""
    return {split: _fetched(file) for split, file in CODEX_S_FALSE.items()} if name == "codex_s" else {}


def _fetched(file: RemoteFile) -> Rows:
    yield from _tabbed(file.fetch().read_bytes())


def _tabbed(content: bytes) -> Rows:
    return enumerate(csv.reader(content.decode().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
