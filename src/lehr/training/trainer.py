"""Lightning's Trainer for a plan."""

import functools
import logging
import math
import pkgutil
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lehr.core.internals import lightning_of
from lehr.errors import InputError
from lehr.storage.checkpoints import Checkpoint, is_data, save_tensors
from lehr.training import sharding
from lehr.training.components import built, is_a
from lehr.training.plan import Plan
from lehr.training.settings import TrainerSettings

log = logging.getLogger(__name__)

START = "the run's latest checkpoint"
"""The `ckpt_path` of a resumed run."""

_SILENCED = {
    "Grad strides do not match": "for one channel, both layouts are the same",
    r"The number of training batches \(\d+\) is smaller than the logging": "steps are counted across epochs",
    "Checkpoint directory .* exists and is not empty": "a resumed run's is not",
    "You have overridden `transfer_batch_to_device` in `LightningModule` but": "the module's hook is used, as meant",
    r"FSDP.state_dict_type\(\) and": "it is torch's note to Lightning, and no user can act on it",
    "`LightningModule.configure_optimizers` returned `None`": "a sampler or a factorisation has none, and says so thus",
    "The `srun` command is available on your system": "a run has ranks without it",
    r".*isinstance\(treespec, LeafSpec\)": "it is torch's note to Lightning, and no user can act on it",
}


def validation_interval(plan: Plan) -> int | None:
    """Optimizer steps between validations, unless Lightning's own ways of saying when are used."""
    interval, arguments = plan.trainer.val_check_interval, plan.trainer_arguments
    is_lightnings = plan.is_project or arguments.get("check_val_every_n_epoch") or arguments.get("fast_dev_run")
    return interval if isinstance(interval, int) and not is_lightnings else None


def clips_itself(plan: Plan) -> bool:
    """Whether `NaNGuard` clips the gradient, in place of Lightning. For a task, it has the norm already."""
    return plan.is_task and plan.trainer_arguments.get("gradient_clip_algorithm") != "value"


def check_trainer(plan: Plan, arguments: dict[str, Any]) -> None:
    """Let Lightning refuse what it would refuse, before a folder is made."""
    if arguments.get("barebones"):
        raise InputError("trainer.barebones turns off the logging that a run's folder is made from. Leave it out.")
    if re.match("ddp_(spawn|fork|notebook)", name := str(arguments.get("strategy"))):
        log.warning("trainer.strategy=%s runs as ddp, since Lehr starts the ranks itself.", name)
    if sharding.is_asked_for(arguments.get("strategy")):
        sharding.check(plan)
    if arguments or plan.trainer.precision not in ("32-true", "bf16-mixed") or not validation_interval(plan):
        try:
            with lightning_messages(), warnings.catch_warnings(action="ignore"):  # they come when it is made again
                build_trainer(plan, {k: v for k, v in arguments.items() if is_data(v)}, [], [])
        except Exception as error:  # Lightning raises many kinds
            raise InputError(f"trainer: {error}") from error


def build_trainer(
    plan: Plan,
    arguments: dict[str, Any],
    callbacks: list[Any],
    loggers: list[Any],
    folder: Path | None = None,
    start: Checkpoint | None = None,
    alone: bool = False,
) -> Any:
    """`start` is what the `ckpt_path` START will give. With `alone`, it has one device, whatever the plan says."""
    lightning, settings = lightning_of(plan.model.cls), plan.trainer
    options = {key: built(value) for key, value in arguments.items()}
    cls = pkgutil.resolve_name(options.pop("_target_")) if "_target_" in options else lightning.Trainer
    if alone and settings.world_size > 1:
        first = settings.devices[:1] if isinstance(settings.devices, list) else 1
        settings = replace(settings, devices=first, num_nodes=1)
        options |= {"strategy": "auto", "sync_batchnorm": False}
    callbacks = [*callbacks, *as_list(options.pop("callbacks", None))]
    has = {name: any(is_a(type(c), f"callbacks.{name}") for c in callbacks) for name in ("Checkpoint", "ProgressBar")}
    counts_steps = plan.is_task and settings.max_steps >= 0
    defaults: dict[str, Any] = {
        "accelerator": settings.device_type,
        "devices": settings.devices if isinstance(settings.devices, list) else settings.processes,
        "num_nodes": settings.num_nodes,
        "precision": settings.precision,
        "max_steps": settings.max_steps,
        "max_epochs": -1 if counts_steps else settings.max_epochs and math.ceil(settings.max_epochs),
        "accumulate_grad_batches": settings.accumulate_grad_batches,
        "gradient_clip_val": None if clips_itself(plan) else settings.gradient_clip_val,
        "val_check_interval": settings.val_check_interval,
        "log_every_n_steps": settings.log_every_n_steps,
        "detect_anomaly": settings.detect_anomaly,
        "profiler": lightning.profilers.SimpleProfiler(folder, "profile") if settings.profile and folder else None,
        "default_root_dir": folder,
        "enable_checkpointing": has["Checkpoint"],  # the run keeps its own, and shows its own progress
        "enable_progress_bar": has["ProgressBar"],
        "enable_model_summary": False,
    }
    if validation_interval(plan):
        defaults |= {"val_check_interval": 1, "check_val_every_n_epoch": None}  # `RunCheckpoints` decides
    if plan.is_task:
        defaults |= {"num_sanity_val_steps": 0, "inference_mode": False}
    given_loggers, plugins = as_list(options.pop("logger", None)), as_list(options.pop("plugins", None))
    strategy = _strategy(lightning, options.pop("strategy", "auto"), settings)
    plugins += _plugins(plan, start, plugins)
    trainer = cls(**defaults | options, strategy=strategy, callbacks=callbacks, plugins=plugins, logger=False)
    trainer.loggers = [*given_loggers, *loggers]  # set here, since fast_dev_run would drop them
    return trainer


def as_list(value: Any) -> list[Any]:
    """As a Trainer reads `callbacks`, `logger` or `plugins`: none, one or several."""
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _strategy(lightning: Any, chosen: Any, settings: TrainerSettings) -> Any:
    if sharding.is_asked_for(chosen):
        return sharding.strategy_of(lightning, chosen, settings.device_type)
    if not isinstance(chosen, str):
        return chosen
    if settings.world_size == 1:  # Lightning's DDP with one rank would only open a port
        return "auto" if chosen.startswith("ddp") else chosen
    if not chosen.startswith(("auto", "ddp")):
        return chosen
    # Without the search for unused parameters, DDP regroups its buckets after a process's first step,
    # which changes the order of sums, so a resumed run would differ.
    return lightning.strategies.DDPStrategy(find_unused_parameters=not chosen.endswith("_false"))


def _plugins(plan: Plan, start: Checkpoint | None, given: list[Any]) -> list[Any]:
    """The run's own environment and `CheckpointIO`. They must be of the Trainer's package, so they are made here."""
    environments, io = (lightning_of(plan.model.cls, f".plugins.{name}") for name in ("environments", "io"))

    class Launched(environments.LightningEnvironment):  # type: ignore[name-defined]
        """The ranks exist already. Naming an environment also keeps Lightning from acting on Slurm's variables."""

        creates_processes_externally = True

        def teardown(self) -> None:
            """torchrun's variables are needed again, by the next stage."""

    class RunIO(io.TorchCheckpointIO):  # type: ignore[name-defined]
        """A `ModelCheckpoint` writes safely too, and a rank needs no disk to read the checkpoint that it was sent."""

        def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
            save_tensors(checkpoint, Path(path))

        def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> Checkpoint:
            return dict(start) if start and path == START else super().load_checkpoint(path, *args, **kwargs)

    if any(isinstance(each, io.CheckpointIO | environments.ClusterEnvironment) for each in given):
        raise InputError("trainer.plugins: a run has its own CheckpointIO and ClusterEnvironment.")
    return [Launched(), RunIO()]


@contextmanager
def lightning_messages(*expected: str) -> Iterator[None]:
    """Warnings reach the user and train.log, less those that are `expected`. Lightning's banners and tips do not."""
    loggers = [
        logging.getLogger(name)
        for name in ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")
    ]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in (*_SILENCED, *expected):
            warnings.filterwarnings("ignore", message)
        show_once = functools.cache(lambda text: log.warning("%s", text))
        warnings.showwarning = lambda message, *args, **kwargs: show_once(str(message).strip())
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
