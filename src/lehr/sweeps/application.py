"""`hydra/sweeper=lehr`: a search whose jobs are calls of a Hydra application's function."""

import json
import logging
import math
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import filelock
import optuna
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from lehr import credentials
from lehr.config.overrides import typed
from lehr.config.resolving import unresolved
from lehr.errors import Interrupted, Pruned, RunError
from lehr.files import locks
from lehr.files.atomic import write_output
from lehr.storage.study import CURRENT_TRIAL, Trial
from lehr.sweeps import gpus, reruns
from lehr.sweeps.dimensions import Dimension, extreme_jobs
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import Job, Outcome
from lehr.sweeps.launchers import BatchLauncher, Launcher, LocalLauncher, passing_signals_on
from lehr.sweeps.search import Search
from lehr.sweeps.settings import SearchSettings
from lehr.sweeps.sweeper import Sweeper, digest
from lehr.values import Config

log = logging.getLogger(__name__)


def sweep(section: Config, arguments: list[str], context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
    """`section` is `hydra.sweeper`, and `arguments` are the command's overrides."""
    _note_credentials(config)
    if connection := reruns.connection_to_sweeper():
        reruns.serve(connection, lambda cache, calls, job: _rerun(cache, calls, job, context, task, config))
    ApplicationSweeper(SearchSettings.of(section), arguments, context, task, config).sweep()


def _note_credentials(config: DictConfig) -> None:
    """In each process, since a trial's error may quote one."""
    likely = (name for name in credentials.asked_for(unresolved(config)) if credentials.may_be_one(os.environ[name]))
    for name in (*credentials.named_variables(), *likely):
        credentials.take(name)


def _rerun(
    cache: Any, calls: "_Calls", job: Job, context: HydraContext, task: TaskFunction, config: DictConfig
) -> None:
    OmegaConf.set_cache(config, cache)  # which holds the sweep's `${now:…}`
    calls.launch([job], context, task, config)


@dataclass(frozen=True)
class _Calls:
    """What all jobs share. Each leaves its outcome in a file, which outlasts its launcher and the sweeper."""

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
        """Hydra numbers a batch's jobs in a row."""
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
            _note_credentials(config)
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


class ApplicationSweeper(Sweeper[Job]):
    def __init__(
        self,
        settings: SearchSettings,
        arguments: list[str],
        context: HydraContext,
        task: TaskFunction,
        config: DictConfig,
    ) -> None:
        self.arguments, self.context, self.task, self.config = arguments, context, task, config
        fixed, self.dimensions = _sorted_out(settings, arguments, context)
        folder = SweepFolder(Path(config.hydra.sweep.dir).absolute())
        self.calls = _Calls(folder.path, fixed, len(settings.directions))
        self.reruns = reruns.Reruns()
        is_basic = config.hydra.launcher._target_.endswith(".BasicLauncher")
        launcher: Launcher[Job] = BatchLauncher(1 if is_basic else settings.n_jobs or 2, self._launch)
        if is_basic and reruns.is_possible([*arguments, *unresolved(config.hydra.overrides.hydra)]):
            cache = OmegaConf.get_cache(config)
            launcher = LocalLauncher(
                settings.n_jobs or 1,
                lambda job, variables: self.reruns.start(variables, cache, self.calls, job),
                self._gpus_of,
            )
        elif "submitit" in config.hydra.launcher._target_:
            from lehr.sweeps.scheduler import SchedulerLauncher

            section, has_ended = config.hydra.launcher, lambda job: self.outcome(job, None) is not None
            launcher = SchedulerLauncher(launcher.n_jobs, section, folder.path, self._work_of, has_ended)
        elif is_basic:
            log.warning(
                "Trials run one by one in this process, so a crash ends the search. hydra/launcher=joblib avoids that."
            )
        super().__init__(folder, launcher, Search(settings, self.dimensions, config), [])

    def sweep(self) -> None:
        assert self.search
        for own in extreme_jobs(self.dimensions):
            self.context.config_loader.load_sweep_config(self.config, [*self.calls.arguments, *own])
        identity = {
            "sampler": self.search.settings.sampler_name,
            "config": digest(repr(unresolved(self.config) | {"hydra": None})),
            "space": digest(sorted(self.calls.arguments) + sorted(map(repr, self.dimensions.items()))),
        }
        try:
            self.carry_out({"arguments": self.arguments, "identity": identity, "application": Path(sys.argv[0]).name})
        finally:
            self.reruns.close()
        if not (best := self.search.write_results()):
            raise RunError("no trial gave a result.")
        if failed := len(self.record["errors"]):
            log.warning("%d of the trials failed. %s lists their faults.", failed, self.folder.record_path)
        for trial in best:
            values = ", ".join(f"{value:.6g}" for value in trial.values)
            log.info(
                "Best trial: %d, with %s: %s", trial.number, values, shlex.join(self.search.arguments(trial.params))
            )

    def way_on(self) -> str:
        typed_here = (argument for argument in sys.argv if not argument.startswith("hydra.sweep.dir="))
        return shlex.join([Path(sys.executable).name, *typed_here, f"hydra.sweep.dir={typed(str(self.folder.path))}"])

    def job(self, number: int, own_arguments: list[str], trial: Trial | None = None) -> Job:
        job = Job(number, str(number), own_arguments, trial)
        # Another study may have used the folder, and the stop itself may have failed a trial.
        if (outcome := self.outcome(job, None)) and not (trial and trial.is_resumed and outcome.status != "failed"):
            self.calls.path(number).unlink()
        return job

    def outcome(self, job: Job, fault: str | None) -> Outcome | None:
        path = self.calls.path(job.number)
        return Outcome(**json.loads(path.read_bytes())) if path.exists() else None

    def _gpus_of(self, job: Job) -> int:
        """Only an application with Lightning's `trainer.devices` says how many it needs."""
        if "trainer" not in self.config:
            return 0
        config = self.context.config_loader.load_sweep_config(self.config, self.calls.overrides(job))
        return gpus.wanted_by(trainer) if isinstance(trainer := unresolved(config).get("trainer"), dict) else 0

    def _work_of(self, job: Job) -> Callable[[], None]:
        """What Hydra's submitit launcher would submit for it."""
        task = partial(self.calls.call, self.task, {job.number: job.trial})
        launcher: Any = Plugins.instance().instantiate_launcher(self.context, task, self.config)
        arguments = self.calls.overrides(job), "hydra.sweep.dir", job.number, job.name, Singleton.get_state()

        def work() -> None:
            launcher(*arguments)

        return work

    def _launch(self, batch: list[Job]) -> list[str | None]:
        """A job that dies takes its batch with it. Those that have no outcome then run alone, to find which it was."""

        def is_busy() -> bool:
            return not CURRENT_TRIAL.get() and any(self.calls.is_running(job.number) for job in batch)

        has_workers = "joblib" in self.config.hydra.launcher._target_
        try:
            with passing_signals_on(is_busy) if has_workers else nullcontext():
                self.calls.launch(batch, self.context, self.task, self.config)
        except Interrupted:
            raise
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
            return [fault if len(batch) == 1 or self.outcome(job, None) else self._launch([job])[0] for job in batch]
        return [None] * len(batch)


def _sorted_out(
    settings: SearchSettings, arguments: Sequence[str], context: HydraContext
) -> tuple[list[str], dict[str, Dimension]]:
    """The arguments that all jobs share, and the keys that vary. The command line beats `params`."""
    texts = [*(f"{key}={text}" for key, text in settings.ranges.items()), *arguments]
    parsed = OverridesParser.create(context.config_loader).parse_overrides(texts)
    last = {each.get_key_element().lstrip("+~"): (text, each) for text, each in zip(texts, parsed, strict=True)}
    dimensions = {key: dimension for key, dimension in settings.distributions.items() if key not in last}
    for text, each in last.values():
        if each.is_sweep_override():
            options = context.config_loader.get_group_options(each.key_or_group)
            dimensions[each.get_key_element()] = Dimension.of(each, text, options, is_search=True)
    return [text for text, each in last.values() if not each.is_sweep_override()], dimensions
