"""A search's Optuna study, and a trial's way to it. By default it is a journal that no kill leaves locked or cut."""

import warnings
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lehr import credentials
from lehr.errors import InputError
from lehr.files import locks

if TYPE_CHECKING:
    import optuna


class _Lock:
    """A journal's lock that ends with its holder, unlike Optuna's own, which outlives a killed process."""

    def __init__(self, journal: Path) -> None:
        self.journal = journal

    def acquire(self) -> bool:
        self.lock = locks.acquire(self.journal.with_suffix(".lock"))
        with self.journal.open("ab+") as file:
            if file.seek(0, 2) and (file.seek(-1, 2), file.read(1))[1] != b"\n":  # a kill cut the last line short
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self.lock.release()


def open_storage(address: str) -> "optuna.storages.BaseStorage":
    """Optuna's storage at a database's URL, or at a journal's path."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    address = credentials.PLACEHOLDER.sub(lambda match: credentials.take(match[1]), address)
    if "://" not in address:
        return optuna.storages.JournalStorage(JournalFileBackend(address, _Lock(Path(address))))  # type: ignore[arg-type]
    try:
        return optuna.storages.RDBStorage(address)
    except Exception as error:  # each database's driver has its own
        raise InputError(f"hydra.sweeper.storage cannot be opened: {str(error).splitlines()[0]}") from None


@dataclass(frozen=True)
class Trial:
    address: str
    study_name: str
    number: int
    pruner: "optuna.pruners.BasePruner | None"
    is_resumed: bool
    """Whether an earlier start of the search had begun it."""

    def should_prune(self, step: int, value: float, mode: str | None = None) -> bool:
        """Report a metric. `mode` says whether its min or its max is best; by default, as for the search's value."""
        import optuna

        storage = open_storage(self.address)
        study = optuna.load_study(study_name=self.study_name, storage=storage, pruner=self.pruner)
        if len(study.directions) > 1:
            raise InputError("Optuna cannot prune a search that has several objectives.")
        sign = -1 if mode and not study.direction.name.lower().startswith(mode) else 1
        trial = optuna.Trial(study, trial_id(study, storage, self.number))
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports a step again
            trial.report(sign * value, step)
        return self.pruner is not None and trial.should_prune()


def trial_id(study: "optuna.Study", storage: "optuna.storages.BaseStorage", number: int) -> int:
    return storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(study.study_name), number)


CURRENT_TRIAL: ContextVar[Trial | None] = ContextVar("trial", default=None)
"""While `hydra/sweeper=lehr` runs an application's function."""
