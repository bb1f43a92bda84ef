"""`hydra/sweeper=lehr`: a search whose jobs are calls of a Hydra application's function."""

import json
import logging
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from lehr.config.overrides import typed
from lehr.config.resolving import unresolved
from lehr.errors import Interrupted, RunError
from lehr.storage.study import CURRENT_TRIAL, Trial
from lehr.sweeps import gpus, reruns
from lehr.sweeps.application_jobs import Calls, note_credentials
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
    note_credentials(config)
    if connection := reruns.connection_to_sweeper():
        reruns.serve(connection, lambda cache, calls, job: _rerun(cache, calls, job, context, task, config))
    ApplicationSweeper(SearchSettings.of(section), arguments, context, task, config).sweep()


def _rerun(cache: Any, calls: Calls, job: Job, context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
    OmegaConf.set_cache(config, cache)  # which holds the sweep's `${now:…}`
    calls.launch([job], context, task, config)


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
        fixed, self.dimensions = _fixed_and_varying(settings, arguments, context)
        folder = SweepFolder(Path(config.hydra.sweep.dir).absolute())
        self.calls = Calls(folder.path, fixed, len(settings.directions))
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
            self.run_jobs({"arguments": self.arguments, "identity": identity, "application": Path(sys.argv[0]).name})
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

    def resume_command(self) -> str:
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


def _fixed_and_varying(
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
