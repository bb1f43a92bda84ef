"""Lightning's own `ModelCheckpoint`s in a run that may be moved, killed and resumed."""

import re
from pathlib import Path
from typing import Any

from lehr.credentials import replaced
from lehr.files.atomic import remove_partial_files, reporting_write_errors
from lehr.storage.checkpoints import Checkpoint
from lehr.training.components import is_a


def savers_of(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if is_a(type(each), "callbacks.ModelCheckpoint")]


def follow_a_move(trainer: Any, checkpoint: Checkpoint) -> None:
    """Update the paths in each `ModelCheckpoint`'s state, which would forget its files if the run has been moved."""
    states = checkpoint["callbacks"] = dict(checkpoint.get("callbacks", {}))
    for saver in savers_of(trainer):
        if (old := states.get(saver.state_key, {}).get("dirpath")) and Path(saver.dirpath).is_dir():
            states[saver.state_key] = replaced(states[saver.state_key], {old: str(saver.dirpath)})


def saved_files(trainer: Any, run: Path) -> list[str]:
    """The `ModelCheckpoint`s' files inside the run's folder. A folder elsewhere may be shared, and is left out."""
    found = set()
    for saver in savers_of(trainer):
        if (folder := Path(saver.dirpath).resolve()).is_relative_to(run := run.resolve()):
            for name in (re.sub(r"{.*?}", "*", saver.filename or "epoch=*"), saver.CHECKPOINT_NAME_LAST):
                found |= set(folder.glob(re.sub(r"\*+", "*", f"{name}*{saver.FILE_EXTENSION}")))
    return sorted(path.relative_to(run).as_posix() for path in found if path.parent != run / "checkpoints")


def remove_later_files(trainer: Any, run: Path, known: list[str]) -> None:
    """Remove the files from between a checkpoint and a kill. They will be saved again, and would be left as twins."""
    for path in (run / name for name in saved_files(trainer, run) if name not in known):
        with reporting_write_errors(path):
            path.unlink()
            remove_partial_files(path.parent)
