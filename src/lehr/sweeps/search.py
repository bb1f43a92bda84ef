"""A search: a Hydra sweeper on Optuna, with pruning, that resumes."""

import logging
import shlex
import time
import warnings
from collections.abc import Iterator

import optuna
from optuna.trial import TrialState

from lehr.config import Catalog
from lehr.config.composition import as_preset
from lehr.files.atomic import write_output
from lehr.sweeps.jobs import Job
from lehr.sweeps.space import Space
from lehr.sweeps.study import TrialPruner, open_study
from lehr.sweeps.sweeper import ResumableSweeper

log = logging.getLogger(__name__)


class OptunaSweeper(ResumableSweeper):
    """It sees only the monitored validation metric. Trial n is job n."""

    study: optuna.Study

    def __init__(self, space: Space, catalog: Catalog) -> None:
        super().__init__(space, catalog)
        self.job_launcher.n_jobs = self.job_launcher.n_jobs or 4  # later trials must learn from earlier ones

    def description(self) -> str:
        settings = self.space.settings
        budgets = {"trials": settings.trials, "minutes": settings.minutes}
        return f"A search by {settings.sampler} for {' or '.join(f'{n} {unit}' for unit, n in budgets.items() if n)}"

    def jobs(self) -> Iterator[Job]:
        settings, mode = self.space.settings, self.space.config["monitor"]["mode"]
        self.study = open_study(self.folder.study_path, settings, mode)
        self.began = time.monotonic() - self.record["seconds"]
        half_done = [trial._trial_id for trial in self.study.trials if not trial.state.is_finished()]
        while half_done or self._has_budget():
            trial = optuna.Trial(self.study, half_done.pop(0)) if half_done else self.study.ask()
            job = self.job(
                trial.number, self._suggest(trial), TrialPruner(self.folder.study_path, settings, mode, trial.number)
            )
            if self.folder.status_of(trial.number) in ("finished", "pruned"):
                self._record_end(job, None)
            else:
                yield job

    def ended(self, job: Job, status: str) -> None:
        self.record["seconds"] = time.monotonic() - self.began
        metrics = self.folder.job(job.number).read_record()["metrics"] if status == "finished" else {}
        if (value := metrics.get(job.config["monitor"]["metric"])) is not None:
            self.study.tell(job.number, value)
        else:
            self.study.tell(job.number, state=TrialState.PRUNED if status == "pruned" else TrialState.FAIL)

    def conclude(self) -> None:
        if any(trial.state == TrialState.COMPLETE for trial in self.study.trials):
            best = self.study.best_trial
            command = self.folder.job(best.number).read_record()["command"][2:]
            write_output(self.folder.preset_path, as_preset(command, self.catalog))
            flags = ["--config-dir", str(self.folder.preset_path.parents[1]), *self.catalog.as_arguments()]
            log.info(
                "The best trial is %03d. To run it again: %s",
                best.number,
                shlex.join(["lehr", "train", *flags, "experiment=best"]),
            )

    def _has_budget(self) -> bool:
        settings = self.space.settings
        has_trials = settings.trials is None or len(self.study.get_trials(deepcopy=False)) < settings.trials
        return has_trials and (settings.minutes is None or time.monotonic() - self.began < 60 * settings.minutes)

    def _suggest(self, trial: optuna.Trial) -> list[str]:
        """The sampler is seeded by the trial's number, so a search that was resumed draws what an unbroken one does."""
        settings = self.space.settings
        seed = (settings.seed * 1_000_003 + trial.number) % 2**32
        with warnings.catch_warnings(action="ignore"):
            is_random = settings.sampler == "random"
            tpe = optuna.samplers.TPESampler(n_startup_trials=settings.startup_trials, seed=seed, constant_liar=True)
            self.study.sampler = optuna.samplers.RandomSampler(seed) if is_random else tpe
            trial = optuna.Trial(self.study, trial._trial_id)
            values: dict[str, object] = {}
            for key, range_ in self.space.dimensions.items():
                if range_.choices:
                    values[key] = trial.suggest_categorical(key, range_.choices)
                elif range_.step:
                    values[key] = trial.suggest_int(
                        key, int(range_.low), int(range_.high), step=range_.step, log=range_.is_log
                    )
                else:
                    drawn = trial.suggest_float(key, range_.low, range_.high, log=range_.is_log)
                    values[key] = min(max(float(f"{drawn:.4g}"), range_.low), range_.high)
        return [f"{key}={value}" for key, value in values.items()]
