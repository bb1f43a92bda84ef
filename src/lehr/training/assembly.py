"""From a config to its objects: the data loaded, the module built, the hardware settled."""

import logging
import math
import random
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lehr import credentials, progress
from lehr.callbacks import ExactResume
from lehr.callbacks.instrument import Instrument
from lehr.config import Catalog, Config, amend
from lehr.config.signatures import parameters_of
from lehr.core import DataModule, Splits, Task, fingerprint, streams
from lehr.core.data import SPLITS
from lehr.core.internals import lightning_of, set_logged_hyperparameters
from lehr.errors import DamagedFile, InputError, TwoReadings
from lehr.loggers import FolderLogger
from lehr.loggers.base import RunLogger
from lehr.storage.checkpoints import load_info
from lehr.storage.folder import RunFolder
from lehr.training import folding, launch, machine, parents, sharding
from lehr.training.components import is_a
from lehr.training.plan import Plan, check
from lehr.training.restoring import load_weights
from lehr.training.trainer import check_trainer
from lehr.training.warm_start import WarmStart
from lehr.values import described

log = logging.getLogger(__name__)


@dataclass
class Assembly:
    """A run's objects, built from its plan."""

    plan: Plan
    data: Any
    """The LightningDataModule; None if the module has its own loaders."""
    task: Any
    """The LightningModule."""
    trainer_arguments: dict[str, Any]
    callbacks: dict[str, Any] = field(default_factory=dict)
    loggers: list[Any] = field(default_factory=list)
    folder: Path | None = None
    first_weights: dict[str, Any] | None = None
    warm_start: WarmStart | None = None
    exact_resume: ExactResume | None = None
    """One that a project has for its own script. The run's own saves as often as that would."""

    @property
    def has_splits(self) -> bool:
        return isinstance(self.data, DataModule)

    @property
    def shares_evaluation(self) -> bool:
        """Whether all ranks evaluate. Lightning pads other loaders' shares with repeats, so one process does those."""
        return self.has_splits and self.plan.is_task

    @property
    def is_sharded(self) -> bool:
        return sharding.is_asked_for(self.trainer_arguments.get("strategy"))

    def unsharded(self) -> "Assembly":
        """The same without FSDP, which only training needs."""
        arguments = {key: value for key, value in self.trainer_arguments.items() if key != "strategy"}
        return replace(self, trainer_arguments=arguments) if self.is_sharded else self

    @property
    def fingerprint(self) -> str:
        """A hash of the examples or, where Lehr cannot see them, of their source."""
        if self.has_splits:
            return self.data.splits.fingerprint
        source = self.plan.data or self.plan.model
        return fingerprint(source.target, str(source.arguments.get("path")), *folding.as_keys(self.plan.fold).values())

    def can(self, split: str) -> bool:
        """Whether there is both a step and a loader for "val" or "test"."""
        lightning, step = lightning_of(self.task), {"val": "validation_step", "test": "test_step"}[split]
        sources = ((self.task, lightning.LightningModule), (self.data, lightning.LightningDataModule))
        has_loader = any(_overrides(source, base, f"{split}_dataloader") for source, base in sources)
        return has_loader and _overrides(self.task, lightning.LightningModule, step)

    def initialise(self) -> None:
        """Give a task its starting weights. A run that has a checkpoint never needs them."""
        if self.plan.is_task:
            self.task.ensure_initialised()

    def read_parent(self, folder: RunFolder | None = None) -> None:
        """Read what `init_from` names, from the run's own copy if `folder` has one."""
        if (tuning := self.plan.fine_tuning).init_from and not self.warm_start:
            parent = (folder and parents.kept_in(folder)) or parents.read(tuning.init_from)
            if self.plan.fold and parent.model and parent.record.get("fold") != folding.as_keys(self.plan.fold):
                log.warning("The parent is not a run of this fold, so it may have trained on the fold.")
            info = self.data.splits.info if self.has_splits else None
            self.warm_start = WarmStart(parent, tuning.init_except, info, self.plan.model.as_config())

    def try_fine_tuning(self) -> None:
        """Refuse a parent or a pattern that does not fit. A module that may still make layers is tried later."""
        self.read_parent()
        base = lightning_of(self.task).LightningModule
        if self.plan.is_task or not any(_overrides(self.task, base, hook) for hook in ("setup", "configure_model")):
            for callback in self.plan.fine_tuning.callbacks():
                callback.choose(self.task)
            if self.warm_start:
                self.warm_start.match(self.task)

    def begin_with(self, weights: dict[str, Any]) -> None:
        """Start from these weights. A plain module gets them after its own `setup`."""
        if self.plan.is_task:
            load_weights(self.task, weights)
        else:
            self.first_weights = weights

    def build_callbacks(self) -> None:
        for name, part in self.plan.callbacks.items():
            try:
                self.callbacks[name] = part.build()
                if isinstance(self.callbacks[name], ExactResume):
                    if not self.plan.is_project:
                        raise InputError(f"callbacks.{name}: a run has an ExactResume of its own. Leave this one out.")
                    self.exact_resume = self.callbacks.pop(name)
            except lightning_of(part.cls, ".utilities.exceptions").MisconfigurationException as error:
                raise InputError(f"callbacks.{name}: {error}") from error

    def place(self, folder: Path, run_id: str | None = None) -> None:
        """Take the run's folder, and build Lightning's loggers, which write into it unless they were given a place."""
        self.folder = folder
        if not self.callbacks:
            self.build_callbacks()
        for part in (each for each in self.plan.loggers.values() if not issubclass(each.cls, RunLogger)):
            has_no_place = "save_dir" in parameters_of(part.cls) and part.arguments.get("save_dir") in (None, ".")
            filled = {"save_dir": str(folder)} if has_no_place else {}
            if (
                run_id
                and is_a(part.cls, "loggers.WandbLogger")
                and not (part.arguments.get("id") or part.arguments.get("version"))
            ):
                filled["id"] = run_id  # so that a resumed run goes on in the same one there
            logger = part.build(**filled)
            is_the_runs_own = isinstance(logger, FolderLogger) and logger.folder.path == folder.absolute()
            if not is_the_runs_own:
                self.loggers.append(logger)


def _overrides(instance: object, base: type, name: str) -> bool:
    return instance is not None and (name in vars(instance) or getattr(type(instance), name) is not getattr(base, name))


def assemble_stored(config: Config, catalog: Catalog, folder: RunFolder, may_use_copy: bool = False) -> Assembly:
    """`assemble` for a run that exists. One from before files of two readings were refused gets the one it had."""
    is_early, info = "reading" not in folder.read_record(), None
    try:
        info = stored_info(folder)
    except DamagedFile as error:
        if not folder.read_record()["data"].get("fingerprint"):  # which alone shows that it is made as it was
            raise
        folder.warn(f"{error} It is made again from the data.")
    while True:
        try:
            return assemble(config, catalog, info, is_early and may_use_copy)
        except TwoReadings as error:
            if not is_early or (amended := amend(config, [error.former], catalog)) == config:
                raise
            log.warning("%s can be read in more than one way. This run had %s.", error.what, error.former)
            config = amended


def assemble(config: Config, catalog: Catalog, info: dict[str, Any] | None = None, as_stored: bool = False) -> Assembly:
    """Check a config, read its data and build its module.

    With `info`, the fields of a stored run's `Splits.info`, the data is read for that run's model. With `as_stored`,
    the run's own copy of its examples serves if the files no longer give them.
    """
    config = launch.with_launched_ranks(config)
    plan = check(config, catalog)
    if any((settled := _settled(plan)).values()):
        config = config | {key: config[key] | values for key, values in settled.items()}
        plan = check(config, catalog)
    machine.set_up(plan.trainer)
    arguments = {key: catalog.objects.get(f"trainer.{key}", value) for key, value in plan.trainer_arguments.items()}
    check_trainer(plan, arguments)
    data = build_data(plan, info, as_stored)
    if plan.model.given is None and not plan.is_task:
        lightning_of(plan.model.cls).seed_everything(plan.seed % 2**32, verbose=False)
    task = build_task(plan, data.splits.info if isinstance(data, DataModule) else None)
    if plan.is_task and (epochs := plan.trainer.max_epochs) and epochs > 0:
        plan = check(config | {"trainer": config["trainer"] | {"max_steps": _steps(plan, task, data)}}, catalog)
    if plan.is_task:
        _check_optimization(plan, task)
    for owner in (task, data) if credentials.are_in_use() else ():
        if saved := getattr(owner, "hparams_initial", None):
            set_logged_hyperparameters(owner, credentials.hidden(described(saved)))
    return Assembly(plan, data, task, arguments)


def _check_optimization(plan: Plan, task: Task) -> None:
    """Refuse the settings that do not suit the way in which this task, now that it is built, is optimized."""
    if not task.automatic_optimization and plan.trainer.accumulate_grad_batches > 1:
        raise InputError(f"{plan.name} steps its own optimizers, so it cannot take trainer.accumulate_grad_batches.")
    if not task.sparse_gradients:
        return
    task.optimizer_recipe.build_sparse([torch.nn.Parameter(torch.zeros(1))])  # to be refused now, if at all
    for name, callback in plan.callbacks.items():
        if getattr(callback.cls, "needs_dense_gradients", False):
            raise InputError(f"callbacks.{name} needs dense gradients, and these are sparse. Set model.sparse=false.")


def _settled(plan: Plan) -> dict[str, dict[str, Any]]:
    """The values that the model's and the data's classes fill in before a run, such as a commit on the hub."""
    stored: Config = {}
    with suppress(InputError):  # there is no run yet, or `admit` says what is wrong with it
        stored = RunFolder(plan.run_dir).read_config() if plan.run_dir else {}
    return {
        key: part.cls.settle_as(part.arguments, stored[key]) if stored.get(key) else part.cls.settle(part.arguments)
        for key, part in (("model", plan.model), ("data", plan.data))
        if part and part.given is None and is_a(part.cls, Task, DataModule)
    }


def _steps(plan: Plan, task: Task, data: Any) -> int:
    """A task's epochs as steps, so that they may be a fraction; -1 where only Lightning can count them."""
    is_cut = any(plan.trainer_arguments.get(key) for key in ("limit_train_batches", "overfit_batches"))
    if is_cut or not isinstance(data, DataModule) or not task.automatic_optimization:
        return -1
    batches = (plan.trainer.max_epochs or 0) * data.training_order(0, plan.trainer.world_size).batches_per_epoch
    return math.ceil(batches / plan.trainer.accumulate_grad_batches)


def build_data(plan: Plan, info: dict[str, Any] | None = None, as_stored: bool = False) -> Any:
    if plan.data is None:
        return None
    seed = 0 if plan.fold else plan.seed  # all seeds share their folds
    with streams.apart(seed, "data"):  # its constructor may split at random
        data = plan.data.build()
    if isinstance(data, DataModule):
        data.seed, data.cross_validation = plan.seed, plan.fold or data.cross_validation
        if info is not None and plan.data.given is None:
            with progress.showing("Reading the data"):
                data.splits = data.folded(_read_for(data, info_of(plan, info), as_stored))
        for name in SPLITS if info is None else ():
            if len(getattr(data.splits, name)) == 0:
                raise InputError(f"the data's {name} split is empty.")
    else:
        data = folding.with_folded_loaders(data, plan.fold) if plan.fold else data
        data.setup = partial(_seeded_setup, data, seed)
    return data


def _read_for(data: DataModule, info: Any, as_stored: bool) -> Splits:
    data.is_the_runs_own = as_stored
    try:
        return data.load_for(info)
    except InputError as error:
        if not as_stored or isinstance(error, TwoReadings) or (splits := data.stored_splits(info)) is None:
            raise
        log.warning("Its files no longer give this run's data, so it is tested on its own copy: %s", error)
        return splits


def _seeded_setup(data: Any, seed: int, stage: str | None = None) -> None:
    """Under any Trainer and at any time, a `setup` that splits at random splits as it did for the run."""
    for each in ("fit", stage) if stage == "validate" else (stage,):  # most make their validation set for "fit" alone
        with streams.apart():
            for set_seed in (torch.manual_seed, np.random.seed, random.seed):
                set_seed(seed % 2**32)
            type(data).setup(data, each)


def stored_info(folder: RunFolder) -> dict[str, Any] | None:
    """The content of data.pt, which a run has if its data is a Lehr `DataModule`."""
    return load_info(folder) if "train" in folder.read_record()["data"] else None


def info_of(plan: Plan, fields: dict[str, Any] | None) -> Any:
    """A stored run's `Splits.info`, from the content of its data.pt."""
    kind = getattr(plan.data and plan.data.cls, "info_type", None) or getattr(plan.model.cls, "info_type", None)
    try:
        return kind(**fields) if kind and fields is not None else None
    except TypeError:
        raise InputError(f"the run's data.pt does not describe {kind and kind.__name__} data.") from None


def build_task(plan: Plan, info: Any) -> Any:
    module = _build_task(plan, info) if plan.is_task else plan.model.build()
    for part in plan.instruments:
        if part.cls.adapt is not Instrument.adapt:
            part.build().adapt(module, plan.seed)
    return module


def _build_task(plan: Plan, info: Any) -> Task:
    stages = {"first_stage": build_task(plan.first_stage, info)} if plan.first_stage else {}
    with streams.apart(plan.seed, "weights"):
        task = plan.model.build(*[info] * (plan.model.cls.info_type is not None), **stages)
    task.seed, task.optimizer_recipe = plan.seed, plan.build_optimizer() or task.optimizer_recipe
    return task
