"""`lehr train -m`: each job is a run, and all are checked before the first starts."""

import logging
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile

from lehr.config import Catalog
from lehr.config.composition import SweepJob, as_preset
from lehr.errors import InputError, LehrError, advice
from lehr.files import hub
from lehr.files.atomic import write_output
from lehr.processes import Worker, usable_cores
from lehr.storage.configs import JUDGE_KEYS
from lehr.storage.folder import RunFolder, defining
from lehr.storage.metrics import read_metrics
from lehr.storage.study import Trial
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import Outcome
from lehr.sweeps.launchers import LocalLauncher
from lehr.sweeps.space import Space, job_config, without_sweep
from lehr.sweeps.sweeper import Sweeper, digest
from lehr.sweeps.training_jobs import PRELOAD, TrainingJob, check_jobs
from lehr.sweeps.training_launchers import launcher_for, with_launcher_named
from lehr.values import flatten

log = logging.getLogger(__name__)


class TrainingSweeper(Sweeper[TrainingJob]):
    def __init__(self, arguments: Sequence[str], catalog: Catalog) -> None:
        self.arguments, self.catalog, named = list(arguments), catalog, with_launcher_named(arguments, catalog)
        space = self.space = Space.of(named, catalog)
        folder, search = SweepFolder(space.first.sweep_folder), None
        if folder.record_path.exists() and (now := folder.read_record().get("now")):
            catalog.now = datetime.fromisoformat(now)  # so that `${now:…}` gives its jobs what it gave them before
        if space.search:
            from lehr.sweeps.search import Search

            search = Search(space.search, space.dimensions, space.first.root, as_typed=not space.has_hydras_keys)
        super().__init__(folder, launcher_for(space, named), search, [] if search else space.grid(), space.replicates)

    def sweep(self) -> dict[str, str]:
        """Check the jobs and run them. It returns the fault of each that failed, by its folder's name."""
        samples = [self.job(number, own) for number, own in enumerate(self.space.samples_to_check())]
        if len({job.name for job in samples}) < len(samples):
            raise InputError("hydra.sweep.subdir gives several jobs one folder. Put ${hydra.job.num} into it.")
        if fault := Worker(check_jobs, samples, PRELOAD).result():
            raise InputError(fault)
        if not self.folder.record_path.exists():
            if (run := RunFolder(self.folder.path)).holds_run:
                raise InputError(f"{run.path} holds a single run. Choose another folder for the sweep.")
            run.refuse_if_foreign()
        if unread := (samples[0].config.get("hydra") or {}).get("unread"):
            log.warning("Lehr does not act on %s.", ", ".join(unread))
        _warn_of_another_judge(samples[0])
        identity = {"sampler": self.search.settings.sampler_name if self.search else "grid"}
        for job in samples:
            identity[" ".join(job.own_arguments)] = digest(
                defining(job.config) | dict.fromkeys(job.config.get("deleted", ()))
            )
        self.run_jobs({"arguments": self.arguments, "identity": identity, "now": self.catalog.now.isoformat()})
        if self.search:
            for best in self.search.write_results():
                own = [*self.search.arguments(best.params), *self.replicates[0]]
                if (count := len(self.replicates)) > 1:
                    log.info("Trial %d has the best mean over its %d runs: %.4f.", best.number, count, best.values[0])
                self._report_best(self.job(best.number * count, own))
        return self.record["errors"]

    def resume_command(self) -> str:
        return self.folder.resume_command(self.catalog)

    def job(self, number: int, own_arguments: list[str], trial: Trial | None = None) -> TrainingJob:
        arguments = [*self.space.shared, *own_arguments]
        config = job_config(arguments, self.catalog, SweepJob(self.folder.path, number))
        if (
            isinstance(self.launcher, LocalLauncher)
            and self.launcher.n_jobs > 1
            and config["trainer"].get("threads") is None
        ):
            devices = config["trainer"].get("devices")
            processes = self.launcher.n_jobs * (devices if type(devices) is int and devices > 0 else 1)
            config["trainer"]["threads"] = max(1, usable_cores() // processes)
            arguments.append(f"trainer.threads={config['trainer']['threads']}")
        if "shared_folder" in (config.get("logger") or {}):
            config["logger"] |= {
                "group": config["logger"]["group"] or self.folder.path.absolute().name,
                "shared_folder": True,
            }
        pruning = self.space.pruning_callback or {"monitor": self.space.objective}
        pruned_on = (pruning["monitor"], pruning.get("mode")) if pruning.get("monitor") else None
        pruned_on = None if number % len(self.replicates) else pruned_on  # a trial's first run stands for it
        name = os.path.relpath(config["run_dir"], self.folder.path)
        alone = without_sweep(self.space.alone(arguments), self.catalog)
        return TrainingJob(number, name, own_arguments, trial, alone, config, self.catalog, pruned_on, self.directories)

    def outcome(self, job: TrainingJob, fault: str | None) -> Outcome | None:
        run = job.run
        if fault:
            with suppress(LehrError):  # a job whose process died could not say so itself
                if run.holds_run and not run.is_in_use() and run.read_record()["status"] in ("running", "interrupted"):
                    run.write_record(run.read_record() | {"status": "failed", "error": fault})
            return Outcome("failed", note=fault)
        if not run.holds_run or (record := run.read_record())["status"] not in ("finished", "pruned"):
            return None
        metric = self.space.objective if self.search else job.config["monitor"]["metric"]
        last = {name: value for line in read_metrics(run.metrics_path) for name, value in line.items()}
        if (value := (last | record["metrics"]).get(metric)) is None:
            if self.search and record["status"] == "finished" and metric not in last:
                raise InputError(f"{run.path} logged no {metric}, which the search needs.{advice(str(metric), last)}")
            return Outcome(record["status"], note="no monitored metric")
        return Outcome(record["status"], [value] * (record["status"] == "finished"), f"{metric} {value:.4f}")

    def _report_best(self, best: TrainingJob) -> None:
        """Say how to repeat the best trial and, outside a project, write it as the preset `experiment=best`."""
        arguments = best.arguments
        if best.run.holds_run:  # with the seed that it drew, and the threads that it had
            command, seed = best.run.read_record()["command"][2:], best.run.read_config()["seed"]
            arguments = list(takewhile(lambda word: not word.startswith("--"), command))
            arguments += [f"seed={seed}"] * (best.config.get("seed") is None)
        flags = self.catalog.as_arguments()
        if not self.space.first.is_project:
            write_output(self.folder.preset_path, as_preset(arguments, self.catalog))
            flags, arguments = ["--config-dir", str(self.folder.preset_path.parents[1]), *flags], ["experiment=best"]
        what = "The best trial" if len(self.replicates) == 1 else "Its first run"
        log.info("%s is %s. To run it again: %s", what, best.name, shlex.join(["lehr", "train", *flags, *arguments]))


def _warn_of_another_judge(job: TrainingJob) -> None:
    """A judge's folder may move, so a judge is no part of a sweep's identity."""
    with suppress(LehrError):  # the job itself reports a damaged run
        stored, config = flatten(job.run.read_config()) if job.run.holds_run else {}, flatten(job.config)
        for key in stored.keys() & JUDGE_KEYS:
            if len({hub.absolute(re.sub(r"@[0-9a-f]{16,}$", "", str(each.get(key)))) for each in (stored, config)}) > 1:
                log.warning("Finished runs keep %s=%s. `lehr eval` can judge one anew.", key, stored[key])
