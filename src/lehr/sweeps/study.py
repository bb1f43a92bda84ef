"""A search's Optuna study, in a journal file that a kill cannot leave locked or unreadable."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from lehr.sweeps.space import SweepSettings

if TYPE_CHECKING:
    import optuna


class _Lock:
    """Held by the system for a process, unlike Optuna's own lock file, which outlives a killed one."""

    def __init__(self, journal: Path) -> None:
        self.journal, self.lock = journal, filelock.FileLock(journal.with_suffix(".lock"))

    def acquire(self) -> bool:
        self.lock.acquire()
        with self.journal.open("ab+") as file:
            if file.seek(0, 2) and (file.seek(-1, 2), file.read(1))[1] != b"\n":  # a kill cut the last line short
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self.lock.release()


def open_study(journal: Path, settings: SweepSettings, mode: str) -> "optuna.Study":
    import optuna
    from optuna.storages.journal import JournalFileBackend

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        study_name="lehr",
        storage=optuna.storages.JournalStorage(JournalFileBackend(str(journal), _Lock(journal))),  # type: ignore[arg-type]
        pruner=optuna.pruners.MedianPruner(n_startup_trials=settings.startup_trials),
        direction="maximize" if mode == "max" else "minimize",
        load_if_exists=True,
    )


@dataclass(frozen=True)
class TrialPruner:
    """Ends a trial whose best validation so far is worse than the median of finished trials at that step."""

    journal: Path
    settings: SweepSettings
    mode: str
    number: int

    def __call__(self, step: int, value: float) -> bool:
        import optuna

        study = open_study(self.journal, self.settings, self.mode)
        trial = optuna.Trial(study, study.get_trials(deepcopy=False)[self.number]._trial_id)
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports a step again
            trial.report(value, step)
        return self.settings.pruning and trial.should_prune()
