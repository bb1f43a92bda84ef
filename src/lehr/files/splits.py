"""The one rule by which the names of files, folders and arrays mark splits."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from lehr.errors import InputError, TwoReadings

log = logging.getLogger(__name__)

_WORDS = {
    "train": "train|training|trn|trainval",
    "val": "val|valid|validation|validate|dev|devel|development|eval|evaluation",
    "test": "test|testing|tst|holdout|heldout|devtest",
}
_FILLER = re.compile(r"sets?|data|split|of|part|shard|images?|imgs?|files?|[a-z]")
_BESIDE = {"neg", "negative", "negatives", "label", "labels", "ids", "bak", "tmp", "py", "sh", "log"}


def words_of(name: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().replace("t10k", "test")
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[\W_]out", r"\1out", parted))


def splits_in(name: str, exactly: bool = False) -> list[str]:
    """Those that a name has a word for. With `exactly`, it may have no other words but such as "set" or "part"."""
    words = words_of(name)
    found = [[s for s, names in _WORDS.items() if re.fullmatch(f"({names})(sets?|data)?", word)] for word in words]
    is_exact = all(split or _FILLER.fullmatch(word) for split, word in zip(found, words, strict=True))
    return list(dict.fromkeys(split for each in found for split in each)) if is_exact or not exactly else []


def by_split(path: Path, files: Sequence[Path], by_name: bool | None, exactly: bool = False) -> dict[str, list[Path]]:
    """The outermost name that marks a split counts. Unmarked files are trained on, unless some are marked for that."""
    if by_name is False or not path.is_dir():
        if by_name is None and {"val", "test"}.intersection(splits_in(path.stem, exactly=True)):
            log.warning("The name %s marks held-out data. It is read since data.path names it.", path.name)
        return {"train": list(files)}
    found: dict[str, list[Path]] = {"train": [], "val": [], "test": [], "": []}
    marked = {
        file: [
            splits_in(name, exactly)
            for name in (*file.relative_to(path).parts[:-1], file.stem if exactly else file.name)
        ]
        for file in files
    }
    # A folder such as training_data/ may hold all the splits, and is none itself.
    top = os.path.commonpath([file.parent for file in files if any(marked[file])] or [path])
    depth = len(Path(top).relative_to(path).parts)
    depth *= any(["train"] in each[depth:] for each in marked.values())
    for file in files:
        marks = [each for each in marked[file][depth:] if each] or [[""]]
        marks = [each for each in marks if len(each) == 1] or marks
        if by_name is None and marks[0][0] == "train" and (held := {*marks[0], *marks[-1]} - {"train"}):
            choices = {"data.split_names=false": "no name counts", "data.split_names=true": "the first does"}
            raise TwoReadings(f"{file.relative_to(path)}, which is named for train and for {min(held)},", choices)
        if not (splits_in(file.name) and _BESIDE.intersection(words_of(file.name))):  # as test_negatives.txt
            found[marks[0][0]].append(file)
    found["train"], stems = found["train"] or found[""], dict[Path, Path]()
    for file in (file for split in _WORDS for file in found[split] if splits_in(file.stem) and not exactly):
        stem = re.sub(r"(\.[a-zA-Z]\w{0,6})?(\.(gz|zst|bz2|xz))?$", "", file.name, count=1)
        if (twin := stems.setdefault(file.with_name(stem), file)) != file:
            raise InputError(f"{path} has {twin.name} and {file.name}. Keep one of them there.")
    return {split: found[split] for split in _WORDS if found[split]}
