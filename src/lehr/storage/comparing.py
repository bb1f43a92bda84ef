"""What differs between two runs: their configs, and what their records say of data, code and machine."""

import re
from typing import Any, TypeAlias

from lehr.released import MOVED_CLASSES
from lehr.storage.folder import RunFolder
from lehr.values import Config, differences, flatten

Differences: TypeAlias = dict[str, tuple[Any, Any]]


def of_configs(first: Config, second: Config) -> Differences:
    """The keys that differ. A class that has moved since a run was stored is the same class."""
    pairs = differences(first, second, ignoring=("run_dir", "hydra"))
    sections = list(first | second)
    keys = sorted(pairs, key=lambda key: sections.index(top) if (top := key.partition(".")[0]) in sections else 0)
    return {key: pairs[key] for key in keys if _current(pairs[key][0]) != _current(pairs[key][1])}


def _current(value: Any) -> Any:
    return MOVED_CLASSES.get(value, value) if isinstance(value, str) else value


def of_records(first: dict[str, Any], second: dict[str, Any], part: str) -> Differences:
    """The differences in one part of two records, among the keys that both have, since an older run knows less."""
    old, new = (flatten(record[part]) if isinstance(record.get(part), dict) else {} for record in (first, second))
    return {key: (old[key], new[key]) for key in old if key in new and old[key] != new[key]}


def patches(folder: RunFolder) -> dict[str, str] | None:
    """The uncommitted changes with which a run began, by file. None if that is not known."""
    git = folder.read_record().get("git") or {}
    if not folder.diff_path.is_file():
        return {} if git.get("dirty") is False else None
    return by_file(folder.diff_path.read_bytes())


def by_file(diff: bytes) -> dict[str, str]:
    parts = re.split(r"(?m)^(?=diff --git )", diff.decode(errors="backslashreplace"))
    return {re.sub(r'^.* "?b/|"$', "", part.partition("\n")[0]): part for part in parts if part}
