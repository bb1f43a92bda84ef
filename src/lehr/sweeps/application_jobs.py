"""What a job of `hydra/sweeper=lehr` does: call the application's function, and write down its outcome."""

import json
import logging
import math
import os
import traceback
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import filelock
import optuna
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from lehr import credentials
from lehr.config.overrides import typed
from lehr.config.resolving import unresolved
from lehr.errors import Pruned
from lehr.files import locks
from lehr.files.atomic import write_output
from lehr.storage.study import CURRENT_TRIAL, Trial
from lehr.sweeps.jobs import Job, Outcome

log = logging.getLogger(__name__)


def note_credentials(config: DictConfig) -> None:
    """Learn which credentials to hide. Each process must, since a trial's error may quote one."""
    likely = (name for name in credentials.asked_for(unresolved(config)) if credentials.may_be_one(os.environ[name]))
    for name in (*credentials.named_variables(), *likely):
        credentials.take(name)


@dataclass(frozen=True)
class Calls:
    """Calls of the function. Each leaves its outcome in a file, which outlasts its launcher and the sweeper."""

    folder: Path
    arguments: list[str]
    objectives: int

    def path(self, number: int) -> Path:
        return self.folder / ".trials" / f"{number}.json"

    def lock(self, number: int, seconds: float = -1) -> AbstractContextManager[None]:
        return locks.holding(self.path(number).with_suffix(".lock"), seconds)

    def is_running(self, number: int) -> bool:
        try:
            with self.lock(number, 0):
                return False
        except filelock.Timeout:
            return True

    def launch(self, jobs: list[Job], context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
        """Run jobs through Hydra's launcher. It numbers a batch consecutively, so a gap begins another batch."""
        trials = {job.number: job.trial for job in jobs}
        launcher = Plugins.instance().instantiate_launcher(context, partial(self.call, task, trials), config)
        for _, pairs in groupby(enumerate(jobs), lambda pair: pair[1].number - pair[0]):
            row = [job for _, job in pairs]
            launcher.launch(list(map(self.overrides, row)), row[0].number)

    def overrides(self, job: Job) -> list[str]:
        return [*self.arguments, *job.own_arguments, f"hydra.sweep.dir={typed(str(self.folder))}"]

    def call(self, task: TaskFunction, trials: dict[int, Trial | None], config: DictConfig) -> Any:
        number, returned = HydraConfig.get().job.num, None
        with self.lock(number):  # a process of a sweep that was killed may still be saving
            if self.path(number).exists():
                return None
            note_credentials(config)
            token = CURRENT_TRIAL.set(trials[number])
            try:
                outcome = self._outcome_of(returned := task(config))
            except (Pruned, optuna.TrialPruned) as reason:
                outcome = Outcome("pruned", note=str(reason))
            except SystemExit as error:
                if type(error) is not SystemExit:  # Lightning's and ExactResume's answer to a signal
                    raise
                outcome = Outcome("failed", note=f"the function called sys.exit({error.code!r})")
            except Exception as error:
                log.error("%s", credentials.hidden(traceback.format_exc().rstrip()))
                self._write(number, Outcome("failed", note=f"{type(error).__name__}: {error}"))
                raise
            finally:
                CURRENT_TRIAL.reset(token)
            self._write(number, outcome)
        return returned

    def _outcome_of(self, returned: Any) -> Outcome:
        try:
            values = [float(each) for each in (returned if self.objectives > 1 else [returned])]
        except (TypeError, ValueError):
            values = []
        if len(values) != self.objectives or any(map(math.isnan, values)):
            wanted = f"{self.objectives} numbers" if self.objectives > 1 else "a number"
            return Outcome("failed", note=f"the function returned {returned!r:.80}, and the search needs {wanted}")
        return Outcome("finished", values, ", ".join(f"{value:.6g}" for value in values))

    def _write(self, number: int, outcome: Outcome) -> None:
        write_output(self.path(number), json.dumps(credentials.hidden(asdict(outcome))))
