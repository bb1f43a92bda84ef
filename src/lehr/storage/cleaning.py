"""Freeing the checkpoints that only served to resume runs which have ended. Nothing else is ever deleted."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lehr.errors import InputError
from lehr.files import locks
from lehr.files.atomic import reporting_write_errors
from lehr.storage.folder import RunFolder
from lehr.storage.identity import identity_of
from lehr.storage.listing import Listed, look_at, walk
from lehr.storage.records import read_versioned
from lehr.values import flatten

_SPARE = ("last.ckpt", "previous.ckpt")


@dataclass(frozen=True)
class Cleaning:
    """What one run can do without, or why it is left alone."""

    folder: RunFolder
    files: dict[Path, os.stat_result] = field(default_factory=dict)
    reason: str = ""
    ends_extending: bool = False
    """Whether the last step's state goes with these files."""


def plan_cleaning(paths: Sequence[Path], with_pruned: bool = False) -> list[Cleaning]:
    """What each run under these paths can do without. Links to other folders are not followed."""
    found = list(walk(paths, follow_links=False))
    runs = [look_at(path) for path, is_sweep in found if not is_sweep]
    runs += [look_at(stage.path) for run in runs if _is_own_stage(stage := RunFolder(run.path).first_stage)]
    ended = ("finished", *["pruned"] * with_pruned)
    needed = {path for run in runs for path in _linked_from(run.path)}
    needed |= {path for run in runs if run.status not in ended for path in _named_in(flatten(run.config).values())}
    needed |= {path for sweep, is_sweep in found if is_sweep for path in _named_by_sweep(sweep)}
    return [_planned(run, ended, needed) for run in {run.path.resolve(): run for run in runs}.values()]


def _is_own_stage(stage: RunFolder) -> bool:
    return stage.record_path.is_file() and not stage.path.is_symlink()


def _linked_from(run: Path) -> Iterator[Path]:
    for path in (*run.glob("*"), *run.glob("checkpoints/*")):
        if path.is_symlink():
            yield Path(os.path.realpath(path))


def _named_in(values: Iterable[object], directories: Sequence[str] = ("",)) -> Iterator[Path]:
    """The checkpoints from which a run or a job may have yet to start."""
    for value in values:
        if isinstance(value, str) and value.endswith(".ckpt"):
            yield from (Path(os.path.realpath(Path(place, os.path.expanduser(value)))) for place in directories)  # noqa: PTH111


def _named_by_sweep(sweep: Path) -> Iterator[Path]:
    with suppress(InputError):
        record = read_versioned(sweep / "sweep.json", {"arguments": list})
        values = [str(argument).partition("=")[2] for argument in record["arguments"]]
        words = [word.strip("'\"") for value in values for word in (value, *re.split(r"[,\[\]()]", value))]
        yield from _named_in(words, ["", *map(str, record.get("directories", ()))])


def _planned(run: Listed, ended: Sequence[str], needed: set[Path]) -> Cleaning:
    folder = RunFolder(run.path)
    if reason := _obstacle(run, ended):
        return Cleaning(folder, reason=reason)
    spare = [path for name in _SPARE if (path := folder.checkpoints / name).is_file()]
    if not spare:
        return Cleaning(folder)
    if folder.checkpoints.is_symlink():
        return Cleaning(folder, reason="its checkpoints/ is a link to another folder")
    if not (os.access(folder.path, os.W_OK) and os.access(folder.checkpoints, os.W_OK)):
        return Cleaning(folder, reason="you may not write to it")
    if not _has_whole_best(folder, run):
        return Cleaning(folder, reason="its best checkpoint is missing or damaged")
    own = [path for path in spare if _is_own(path, run)]
    if any(path.name == "last.ckpt" for path in spare if path not in own):
        return Cleaning(folder, reason="its last.ckpt is a link, is damaged, or is not its own")
    if any(path.resolve() in needed for path in own):
        return Cleaning(folder, reason="a link, a sweep or an unfinished run names its checkpoint")
    is_last_the_best = run.record.get("best_step") == run.record["step"]
    return Cleaning(folder, {path: path.stat() for path in own}, ends_extending=not is_last_the_best)


def _obstacle(run: Listed, ended: Sequence[str]) -> str:
    if run.status not in ended:
        return f"it is {run.status}" + " (--pruned takes it too)" * (run.status == "pruned")
    if "command" not in run.record:
        return "FolderLogger wrote it, so its checkpoints are not Lehr's"
    if locks.is_held(RunFolder(run.path).lock_path):
        return "it is in use"
    for above in run.path.resolve().parents:
        if (above / "sweep.json").is_file() and locks.is_held(RunFolder(above).lock_path):
            return "its sweep is running"
        if RunFolder(above).first_stage.path == run.path.resolve() and _obstacle(look_at(above), ended):
            return "it is the first stage of a run that is left alone"
    return ""


def _is_own(checkpoint: Path, run: Listed) -> bool:
    """Whether a checkpoint is this run's. Those of the first release do not say whose they are."""
    if checkpoint.is_symlink():
        return False
    if identity := identity_of(checkpoint):
        return identity.id == run.record["id"]
    return "reading" not in run.record and zipfile.is_zipfile(checkpoint)


def _has_whole_best(folder: RunFolder, run: Listed) -> bool:
    """Whether best.ckpt can be relied on. If not, the other checkpoints stand in for it, and must stay."""
    if not _is_own(best := folder.checkpoints / "best.ckpt", run):
        return False
    if (identity := identity_of(best)) and (identity.record or {}).get("step") != run.record.get("best_step"):
        return False
    try:
        with zipfile.ZipFile(best) as archive:
            return archive.testzip() is None
    except Exception:  # a damaged archive fails in many ways
        return False


def freed_bytes(files: Iterable[os.stat_result]) -> int:
    """The space that deleting these frees. A file with several names counts once, and only if all of them go."""
    by_inode, names = {}, Counter[tuple[int, int]]()
    for file in files:
        by_inode[file.st_dev, file.st_ino] = file
        names[file.st_dev, file.st_ino] += 1
    return sum(file.st_size for inode, file in by_inode.items() if names[inode] >= file.st_nlink)


def clean(cleaning: Cleaning) -> None:
    """Delete the files. The run may have gone on while the user was asked, so it is checked again under its lock."""
    folder = cleaning.folder
    with folder.locked(), reporting_write_errors(folder.checkpoints):
        record = folder.read_record()
        is_as_seen = all(
            path.exists() and ((now := path.lstat()).st_ino, now.st_mtime_ns) == (then.st_ino, then.st_mtime_ns)
            for path, then in cleaning.files.items()
        )
        if record["status"] not in ("finished", "pruned") or not is_as_seen:
            raise InputError(f"{folder.path} has changed in the meantime.")
        folder.write_record(record | {"cleaned": record["step"]})
        for path in reversed(cleaning.files):
            path.unlink()
