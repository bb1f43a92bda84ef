"""The one rule by which the names of files, folders and arrays mark splits."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from lehr.errors import InputError, TwoReadings

log = logging.getLogger(__name__)

_WORDS = {
    "train": "train|training|trn|trainval",
    "val": "val|valid|validation|validate|(news)?dev|devel|development|eval|evaluation",
    "test": "(news)?test[sab]?|testing|tst|holdout|heldout|devtest",
}
_MARK = re.compile(f"({'|'.join(f'(?P<{split}>{words})' for split, words in _WORDS.items())})(sets?|data)?")
_FILLER = re.compile(r"sets?|data|split|of|part|shard|images?|imgs?|files?|id|txt|[a-z]")
_BESIDE = {"neg", "negative", "negatives", "label", "labels", "ids", "bak", "py", "log"}
_KIND = re.compile(rf"(\.(?!{_MARK.pattern}$)[a-zA-Z]\w{{0,6}})?(\.(gz|zst|bz2|xz))?$")


def parted(name: str) -> tuple[tuple[str, ...], frozenset[str]]:
    """The splits that a name has a word for, and its other words, less such as "set" and "part"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().replace("t10k", "test")
    joined = re.sub(r"(h.ld)[\W_]out", r"\1out", spaced)
    words = {word: _MARK.fullmatch(word) for word in re.findall(r"[^\W\d_]+", joined)}
    splits = dict.fromkeys(split for mark in words.values() for split in _WORDS if mark and mark[split])
    return tuple(splits), frozenset(word for word, mark in words.items() if not mark and not _FILLER.fullmatch(word))


def by_split(path: Path, files: Sequence[Path], by_name: bool | None) -> dict[str, list[Path]]:
    """The files of each split, by their names and those of their folders.

    The outermost name that marks a split counts. Unmarked files are trained on, unless some are marked for that.
    """
    if by_name is False or not path.is_dir():
        if by_name is None and parted(path.stem) in [((split,), set()) for split in ("val", "test")]:
            log.warning("The name %s marks held-out data. It is read since data.path names it.", path.name)
        return {"train": list(files)}
    stems = {file: file.with_name(_KIND.sub("", file.name, count=1) or file.name) for file in files}
    names = {file: [parted(name) for name in stem.relative_to(path).parts] for file, stem in stems.items()}
    # A mark is sure if it stands alone, or is all that tells two names apart, as in wiki.train and wiki.test.
    alike = defaultdict(set)
    for splits, rest in (name for each in names.values() for name in each):
        alike[rest].add(splits)
    sure = {file: [s * (not rest or len(alike[rest]) > 1) for s, rest in each] for file, each in names.items()}
    # A folder such as training_data/ may hold all the splits, and is none itself.
    depth = len(Path(os.path.commonpath([f for f in files if any(sure[f])] or [path])).relative_to(path).parts)
    depth *= len({splits for each in sure.values() for splits in each[depth:] if splits}) > 1
    has_held_out = any(splits not in ((), ("train",)) for each in sure.values() for splits in each)
    is_doubtful = by_name is None and not has_held_out and not all(any(s for s, _ in each) for each in names.values())
    found: dict[str, list[Path]] = {"train": [], "val": [], "test": [], "": []}
    for file in files:
        (own, rest), place = names[file][-1], file.relative_to(path)
        marks = [s for s in sure[file][depth:] if s] or [s for s, _ in names[file][depth:] if s] or [("",)]
        first = min(marks, key=len)
        is_both = by_name is None and first[0] == "train" and {*first, *sure[file][-1]} != {"train"}
        if is_both or (is_doubtful and first[0] in ("val", "test")):
            readings = {"false": "no name marks a split", "true": f"this is {first[0]} data"}
            raise TwoReadings(f"the name {place}", {f"data.split_names={key}": text for key, text in readings.items()})
        if re.search(r"(?i)(^|/)(fold|cv)[\W_]?\d+/", place.as_posix()) and first[0]:
            raise InputError(f"{path} holds folds, whose splits overlap. Name one of them.")
        if not (own and rest & _BESIDE and own in alike[rest - _BESIDE]):  # as test_negatives.txt beside test.txt
            found[first[0]].append(file)
    if not (found["val"] or found["test"] or any(("train",) in each[:-1] for each in sure.values())):
        return {"train": sorted(found["train"] + found[""])}
    found["train"], twins = found["train"] or found[""], dict[Path, Path]()
    for file in (file for split in _WORDS for file in found[split] if sure[file][-1]):
        if (twin := twins.setdefault(stems[file], file)) != file:
            raise InputError(f"{path} has {twin.name} and {file.name}. Keep one of them there.")
    return {split: found[split] for split in _WORDS if found[split]}
