"""The launcher of `lehr train -m`, from Lehr's `launcher` section or from `hydra.launcher`."""

import importlib.util
import logging
import multiprocessing
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from lehr.config import Catalog, Config
from lehr.config.loader import Loader, explaining_errors, is_project
from lehr.config.overrides import Override, typed
from lehr.config.placeholders import filled
from lehr.errors import InputError, advice
from lehr.processes import Worker
from lehr.sweeps import gpus
from lehr.sweeps.launchers import BatchLauncher, Launcher, LocalLauncher, passing_signals_on
from lehr.sweeps.space import Space
from lehr.sweeps.training_jobs import PRELOAD, TrainingJob, run_job
from lehr.values import with_value

log = logging.getLogger(__name__)

_BATCH_OF_A_SEARCH = 4  # later trials must learn from earlier ones


def with_launcher_named(arguments: Sequence[str], catalog: Catalog) -> list[str]:
    """Outside a project, replace `hydra/launcher=NAME` by the `launcher=` that stands for it, and tell the user."""

    def named(argument: str) -> str:
        override = Override.parse(argument)
        if override.key != "hydra/launcher" or is_project(catalog):
            return argument
        if override.text == "joblib" and "joblib" not in Loader(catalog).hydra.get_group_options(override.key):
            log.warning("hydra-joblib-launcher is not installed, so launcher=local runs the jobs in its place.")
            return "launcher=local"
        option = "slurm" if override.text == "submitit_slurm" else override.text
        if option in catalog.options("launcher"):
            defaults = Loader(catalog).option("launcher", option).items()
            listed = ", ".join(f"{key}={value}" for key, value in defaults if value is not None and key != "executor")
            log.info("%s has the defaults of launcher=%s: %s.", argument, option, listed)
            return f"launcher={option}"
        return argument

    return list(map(named, arguments))


def launcher_for(space: Space, arguments: Sequence[str]) -> Launcher[TrainingJob]:
    """The launcher that the config chooses. `launcher.KEY` and `hydra.launcher.KEY` are one setting."""
    first, catalog = space.first, space.first.catalog
    node = filled(first.resolver.value(("hydra", "launcher")), catalog, first.folder)
    is_basic = node["_target_"].endswith(".BasicLauncher")
    is_chosen = not first.is_project and first.composed.choices.get("launcher")
    if is_chosen and not is_basic:
        raise InputError("launcher= and hydra/launcher= both say where the jobs run. Choose one.")
    options = Loader(catalog).option("launcher", "local") if is_basic and not (is_chosen or first.is_project) else {}
    options |= first.section("launcher")
    overrides = [override for override in map(Override.parse, arguments) if override.key.startswith("hydra.launcher.")]
    for override in overrides:
        options = with_value(options, override.key.removeprefix("hydra.launcher."), override.parsed_value)
    prefix = "hydra.launcher." if overrides else "launcher."
    executor = options.pop("executor", None)
    n_jobs = options.pop("n_jobs", None) if "n_jobs" not in node else None
    if n_jobs is not None and not (type(n_jobs) is int and n_jobs > 0):
        raise InputError(f"{prefix}n_jobs={n_jobs}: it must be a whole number above 0.")
    asked = (space.search and space.search.n_jobs) or space.sweeper.get("max_batch_size")
    if is_basic and executor is None:
        for key in options:
            raise InputError(f"{prefix}{key}: no such key. A launcher on this machine has only n_jobs.")
        return LocalLauncher(max(n_jobs or 1, (space.search and space.search.n_jobs) or 1), _start, _gpus_of)
    batch = n_jobs or asked or (_BATCH_OF_A_SEARCH if space.search else None)
    hydra = _ThroughHydra(space, None if is_basic else node, executor, options, prefix)
    if "submitit" not in hydra.config.hydra.launcher._target_:
        return BatchLauncher(batch, hydra)
    from lehr.sweeps.scheduler import SchedulerLauncher

    return SchedulerLauncher(batch, hydra.config.hydra.launcher, hydra.home, _work_of, _has_ended)


def _start(job: TrainingJob, variables: dict[str, str]) -> Worker:
    return Worker(run_job, job, PRELOAD, variables)


def _gpus_of(job: TrainingJob) -> int:
    return gpus.wanted_by({"devices": 1} | job.config["trainer"])


def _work_of(job: TrainingJob) -> Callable[[], str | None]:
    return partial(run_job, job)


def _has_ended(job: TrainingJob) -> bool:
    return job.run.holds_run and job.run.read_record()["status"] in ("finished", "pruned")


class _ThroughHydra:
    """Runs a batch with one of Hydra's launchers. That gets only each job's number: Lehr has composed the configs."""

    def __init__(self, space: Space, node: Config | None, executor: str | None, options: Config, prefix: str) -> None:
        if executor and importlib.util.find_spec("submitit") is None:
            raise InputError("this launcher needs Hydra's submitit plugin: pip install hydra-submitit-launcher")
        setup_globals()
        catalog, loader = space.first.catalog, Loader(Catalog()).hydra
        self.context = HydraContext(config_loader=loader, callbacks=Callbacks())
        self.home = space.first.sweep_folder.expanduser().absolute() / ".launcher"
        choices = [f"hydra/launcher=submitit_{executor}"] * (node is None)
        quiet = [
            "hydra/job_logging=none",
            "hydra/hydra_logging=none",
            "hydra.output_subdir=null",
            "hydra.job.chdir=false",
        ]
        with explaining_errors(catalog):
            self.config = loader.load_configuration(None, [*choices, *quiet], RunMode.MULTIRUN)
            hydra = self.config.hydra
            OmegaConf.set_readonly(hydra, False)
            hydra.launcher, hydra.sweep.dir = node or hydra.launcher, str(self.home)
            for key in options.keys() - hydra.launcher.keys():
                raise InputError(f"{prefix}{key}: no such key.{advice(key, hydra.launcher, prefix)}")
            OmegaConf.set_struct(hydra.launcher, False)
            hydra.launcher.merge_with({"name": "lehr"} if node is None else {}, options)

    def __call__(self, batch: list[TrainingJob]) -> list[str | None]:
        def is_busy() -> bool:
            return any(job.run.holds_run and job.run.is_in_use() for job in batch)

        is_here = "joblib" in self.config.hydra.launcher._target_
        shares = gpus.Shares(gpus.visible() if is_here and self.config.hydra.launcher.n_jobs != 1 else [])
        task: Any = _Task({job.number: (job, shares.take(job, _gpus_of(job))) for job in batch})
        launcher = Plugins.instance().instantiate_launcher(self.context, task, self.config)
        overrides = [[f"+job={job.number}", f"hydra.sweep.dir={typed(str(self.home))}"] for job in batch]
        log.info("Launching %d jobs through %s.", len(batch), type(launcher).__module__.split(".")[1])
        try:
            with passing_signals_on(is_busy):
                return [done.return_value for done in launcher.launch(overrides, batch[0].number)]
        except RuntimeError as error:  # a worker has died, and Hydra has stopped waiting for the rest
            while is_busy():
                time.sleep(2)
            return [None if _has_ended(job) else str(error).splitlines()[0] for job in batch]


@dataclass(frozen=True)
class _Task:
    """Runs where the launcher puts it. The job gets a process of its own, which saves when this one is ended."""

    jobs: dict[int, tuple[TrainingJob, dict[str, str]]]

    def __call__(self, config: DictConfig) -> str | None:
        multiprocessing.set_start_method(None, force=True)  # joblib's own is unknown to the new process
        worker = _start(*self.jobs[config.job])
        try:
            worker.process.join()
        finally:
            worker.stop()
            worker.process.join()
        return worker.result()
