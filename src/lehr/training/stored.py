"""Using a run that has been trained: evaluating, predicting and exporting. None of them writes to its folder."""

import copy
import filecmp
import logging
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

from lehr.config import Catalog, Config, amend
from lehr.config.overrides import Override
from lehr.config.signatures import bind_text, parameters_of, take_options
from lehr.core import Examples, Prediction, Task, streams
from lehr.core.ensemble import Ensemble
from lehr.core.figures import save_media
from lehr.errors import InputError
from lehr.files.atomic import reporting_write_errors
from lehr.storage.checkpoints import Checkpoint, Checkpoints
from lehr.storage.folder import RunFolder
from lehr.training import devices, fitting, folding, follower, objects, ranks
from lehr.training.admission import or_reads_differently
from lehr.training.assembly import Assembly, assemble, assemble_stored, build_data, build_task, info_of, stored_info
from lehr.training.certifying import CertificationOptions
from lehr.training.hydra_job import as_hydra_job
from lehr.training.plan import Plan, check, check_stored
from lehr.training.restoring import restore
from lehr.values import is_under

log = logging.getLogger(__name__)

_KEYS_OF_A_SPLIT = ("data.split_seed", "data.val_fraction", "data.test_fraction", "data.scene")
_EVALUATION_KEYS = (
    *("data", "logger", "trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.threads"),
    *("trainer.precision", "trainer.limit_test_batches", "trainer.limit_val_batches"),
)


@dataclass(frozen=True)
class CheckpointChoice:
    checkpoint: Literal["best", "last"] = "best"


@dataclass(frozen=True)
class EvaluationOptions(CheckpointChoice):
    split: Literal["val", "test"] = "test"
    robustness: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ExportOptions(CheckpointChoice):
    out: Path
    overwrite: bool = False


def evaluate(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> dict[str, float] | None:
    """The metrics of a checkpoint, on the run's data or on other data. Ranks other than 0 get None."""
    if ranks.is_follower():
        follower.follow()
        return None
    folder = RunFolder(folder.path.absolute()) if "hydra" in folder.read_own_config() else folder
    with as_its_job(folder, catalog):
        return _evaluate(folder, arguments, catalog)


def as_its_job(folder: RunFolder, catalog: Catalog) -> AbstractContextManager[None]:
    """The variables, working directory and `HydraConfig` under which the run was trained."""
    return as_hydra_job(folder.read_own_config() | {"run_dir": str(folder.path)}, catalog)


def _evaluate(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> dict[str, float] | None:
    options, arguments = take_options(EvaluationOptions, arguments)
    certifying, arguments = take_options(CertificationOptions, arguments)
    keys = [Override.parse(argument).key for argument in arguments]
    _refuse_keys_of_training(keys)
    objects.refuse_changes_to_objects(arguments, catalog)
    plan = stored_plan(folder, catalog)
    stored, certification = plan.as_config(), certifying.callback(plan)
    stored["trainer"] |= {"accelerator": "auto", "devices": 1, "num_nodes": 1, "threads": None}
    for key in ("profiler", "callbacks", "logger", "default_root_dir", "strategy"):  # they served the training
        stored["trainer"].pop(key, None)
    stored["schedules"] = {name: value for name, value in stored["schedules"].items() if f"model.{name}" not in keys}
    checkpoint = _checkpoint(folder, options.checkpoint) | {fitting.STEPS_IN_ALL: folder.read_record()["step"]}
    info = stored_info(folder)
    is_own_data = not any(is_under(key, ["data"]) for key in keys)
    config = amend(stored, arguments, catalog)
    folding.refuse_another_fold(plan.fold, plan.data, config)
    assembly = (
        assemble_stored(config, catalog, folder, may_use_copy=True) if is_own_data else assemble(config, catalog, info)
    )
    assembly.task = copy.deepcopy(assembly.task) if assembly.plan.model.given is not None else assembly.task
    if not assembly.can(options.split):
        raise InputError(f"{assembly.plan.name} lacks a step or a loader for split={options.split}.")
    if assembly.has_splits:
        log.info("%s", assembly.data.splits.description)
        if len(getattr(assembly.data.splits, options.split)) == 0:
            raise InputError(f"the data's {options.split} split is empty.")
        is_other = folder.read_record()["data"].get("fingerprint") not in (None, assembly.fingerprint)
        is_same_source = "data.path" not in keys and config["data"]["_target_"] == stored["data"]["_target_"]
        if is_other and is_own_data:
            log.warning("The data has changed since this run was trained%s.", or_reads_differently(folder))
        elif is_other and is_same_source:
            _warn_of_another_split(keys, info or {})
    devices.announce(assembly.plan.trainer)
    if options.robustness:
        if not assembly.shares_evaluation:
            raise InputError("robustness= needs a Task, and data that has perturbations, as images do.")
        restore(assembly.task, assembly.plan, checkpoint)
        _write_robustness(assembly, options.robustness)
    if certification and certifying.certify:
        if assembly.plan.trainer.world_size > 1:
            raise InputError("certify= takes one device.")
        metrics = fitting.evaluate(assembly, checkpoint, options.split, more=[certification]).metrics
        for name, item in certification.media().items():
            log.info("Wrote %s", save_media(item, certifying.certify, name))
        return metrics
    if not assembly.shares_evaluation:
        if assembly.plan.trainer.world_size > 1:
            log.warning("One process evaluates this model, since DDP would count some examples twice.")
        return fitting.evaluate(assembly, checkpoint, options.split).metrics
    with ranks.leading(assembly.plan.trainer, follower.follow):
        follower.send(assembly, catalog, checkpoint, split=options.split, info=info)
        return fitting.evaluate(assembly, checkpoint, options.split).metrics


def _refuse_keys_of_training(keys: Sequence[str]) -> None:
    for key in keys:
        if not (is_under(key, _EVALUATION_KEYS) or key.startswith("model.") or key == "trainer"):
            taken = ["checkpoint", "split", "robustness", "certify", "data", "data.*", "model.*", *_EVALUATION_KEYS[2:]]
            raise InputError(f"{key} has no part in `lehr eval`.\nIt takes {', '.join(taken)}.")


def _warn_of_another_split(keys: Sequence[str], info: dict[str, Any]) -> None:
    """If the run kept hashes of its training examples, its datamodule has measured the overlap and said so."""
    has_hashes = isinstance(hashes := info.get("trained_on"), tuple) and hashes
    if not has_hashes and (key := next((key for key in keys if key in _KEYS_OF_A_SPLIT), None)):
        log.warning("%s splits the run's data anew, so it may have trained on these examples.", key)


def _checkpoint(folder: RunFolder, name: str) -> Checkpoint:
    if name == "last":
        folder.require_last_step()
    return Checkpoints(folder.checkpoints).for_use(name)


def stored_plan(folder: RunFolder, catalog: Catalog) -> Plan:
    config: Config = folder.read_own_config() | {"run_dir": str(folder.path), "logger": None}
    if folder.read_record()["command"] != objects.COMMAND:
        return check(config, catalog)
    return check_stored(objects.for_use(config, catalog), catalog)


@torch.no_grad()
def _write_robustness(assembly: Assembly, out: Path) -> None:
    task, splits = assembly.task.eval(), assembly.data.splits
    metric = (assembly.plan.monitor.metric or next(iter(task.metric_names), "loss")).removeprefix("val/")

    def measure(examples: Examples) -> float:
        prepared = task.prepare(replace(splits, train=examples, val=examples, test=examples)).val
        streams.reseed("robustness")
        return task.metrics(task.tally(prepared[torch.arange(len(prepared))]))[metric]

    for name, item in assembly.data.robustness(measure, metric).items():
        log.info("Wrote %s", save_media(item, out, name))


def load_task(folder: RunFolder, catalog: Catalog, checkpoint: str = "best") -> Any:
    """The trained module, on the CPU and in evaluation mode. A task needs neither the data nor a network."""
    folder = RunFolder(folder.path.absolute())
    with as_its_job(folder, catalog), streams.apart("weights"):
        plan = stored_plan(folder, catalog)
        module = build_task(plan, info_of(plan, stored_info(folder)))
        module = copy.deepcopy(module) if plan.model.given is not None else module
        module.configure_model()
        restore(module, plan, _checkpoint(folder, checkpoint))
    return module.eval()


def load_data(folder: RunFolder, catalog: Catalog) -> Any:
    with as_its_job(folder, catalog):
        return build_data(stored_plan(folder, catalog), stored_info(folder))


def load_answering(folder: RunFolder, catalog: Catalog, checkpoint: str, method: str) -> Task:
    if not isinstance(task := load_task(folder, catalog, checkpoint), Task):
        raise InputError(f"`lehr {method}` needs a Task. In Python, lehr.load(RUN).model() gives this module.")
    return task


def predict(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> Prediction:
    options, arguments = take_options(CheckpointChoice, arguments)
    task = load_answering(folder, catalog, options.checkpoint, "predict")
    return ask(task, bind_text(parameters_of(task.predict), list(map(Override.parse, arguments))))


def ask(task: Task, query: dict[str, Any]) -> Prediction:
    with streams.apart("prediction"), torch.no_grad():
        return task.predict(**query)


def export(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> list[Path]:
    """Export a checkpoint and return its files. They are made aside, so that a fault leaves `out` as it was."""
    options = ExportOptions(**bind_text(parameters_of(ExportOptions), list(map(Override.parse, arguments))))
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"out={options.out} is a file. Name a folder.")
    task = load_answering(folder, catalog, options.checkpoint, "export")
    if Ensemble.of(task):
        raise InputError("other tools cannot read a BatchEnsemble. In Python, lehr.load(RUN).model() gives it.")
    with reporting_write_errors(options.out), torch.no_grad():
        near = next(path for path in (options.out, *options.out.parents) if path.exists())
        with tempfile.TemporaryDirectory(dir=near, prefix=".export-") as stage:
            task.export(Path(stage))
            moves = {path: options.out / path.name for path in sorted(Path(stage).iterdir())}
            for made, target in moves.items():
                if target.exists() and not options.overwrite and not filecmp.cmp(made, target, shallow=False):
                    raise InputError(f"{target} exists, with other content. Choose another out, or overwrite=true.")
            options.out.mkdir(parents=True, exist_ok=True)
            return [made.replace(target) for made, target in moves.items()]
