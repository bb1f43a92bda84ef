"""Starting and resuming a run, from its config to its tested result."""

import logging
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch

from lehr import console
from lehr.config import Catalog, Config, amend
from lehr.config.overrides import Override
from lehr.core import streams
from lehr.errors import InputError, Interrupted, LehrError, RunError, Unsuited
from lehr.loggers import agent
from lehr.loggers.recorder import Recorder, finite
from lehr.signals import StopRequest, deferring_signals, promptly
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint, Checkpoints, load_lightning_checkpoint
from lehr.storage.configs import FREE_KEYS
from lehr.storage.folder import RunFolder
from lehr.storage.records import new_id, with_test_metrics
from lehr.training import devices, fitting, follower, launch, objects, ranks, stages, starting
from lehr.training.admission import admit, extend_command, resume_command
from lehr.training.assembly import Assembly, assemble, assemble_stored
from lehr.training.checkpointing import PRUNED, Pruner
from lehr.training.components import is_a
from lehr.training.extending import Extension, extension
from lehr.training.hydra_job import as_hydra_job, starting_as_hydra_job
from lehr.training.restoring import restore
from lehr.values import flatten

log = logging.getLogger(__name__)

_PLACE_TO_WRITE = re.compile(
    r"(callbacks|logger|trainer)\.(.+\.)?(dirpath|filename|\w+_dir|\w+_uri|_args_)|trainer\.(callbacks|logger)"
)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    prediction_example: list[str] | None


def train(
    config: Config,
    catalog: Catalog,
    command: Sequence[str] = (),
    pruner: Pruner | None = None,
    on_assembled: Callable[[Assembly], None] = lambda assembly: None,
) -> Outcome | None:
    """Train and test; the same config on an existing `run_dir` resumes. Ranks other than 0 get None."""
    if ranks.is_follower():
        follower.follow()
        return None
    # Objects cannot be given to `lehr resume`, so fitting them again with a higher limit extends their run.
    config, extends_with = _seeded(config), () if catalog.holds_model else None
    with starting_as_hydra_job(config, catalog):
        with _before_training():
            assembly = assemble(stages.with_named_first_stage(config, catalog), catalog)
        on_assembled(assembly)
        return _carry_out(assembly, catalog, command, extends_with, pruner)


def _seeded(config: Config) -> Config:
    """The config with a seed. For `seed: null` one is drawn, which the run then keeps."""
    if config.get("seed") is not None:
        return config
    if config.get("run_dir") and (folder := RunFolder(config["run_dir"])).holds_run:
        return config | {"seed": folder.read_config().get("seed")}
    seed = secrets.randbelow(2**31)
    log.info("The config sets no seed, so this run has seed=%d.", seed)
    return config | {"seed": seed}


def resume(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> Outcome | None:
    """Carry a stored run on, with the overrides in `arguments`. Ranks other than 0 get None."""
    if ranks.is_follower():
        follower.follow()
        return None
    stored = folder.read_own_config()
    objects.refuse_changes_to_objects(arguments, catalog)
    refuse_places_to_write(folder, stored, catalog)
    path = folder.path.absolute() if "hydra" in stored else folder.path
    config = amend(stored, arguments, catalog) | {"run_dir": str(path)}
    with as_hydra_job(config, catalog):
        try:
            with _before_training():
                assembly = assemble_stored(config, catalog, RunFolder(path))  # with the vocabulary that it began with
        except InputError as error:
            if RunFolder(path).read_record()["command"] == objects.COMMAND and "_target_" in str(error):
                raise InputError(f"{folder.path} was made from objects. Call lehr.fit with them again.") from error
            raise
        return _carry_out(assembly, catalog, (), [Override.parse(each).key for each in arguments])


def refuse_places_to_write(folder: RunFolder, stored: Config, catalog: Catalog) -> None:
    for key, value in flatten(stored).items() if not (catalog.user_folders or catalog.holds_model) else ():
        if value and _PLACE_TO_WRITE.fullmatch(key):
            raise InputError(
                f"{folder.config_path}: {key} says where to write, which a stored config may not by itself.\n"
                "If the run is yours, repeat the command that started it, or add a --config-dir."
            )


def start_from(weights: dict[str, torch.Tensor], config: Config, catalog: Catalog, command: Sequence[str]) -> Outcome:
    """A new run that begins with these weights."""
    config = {key: value for key, value in config.items() if key not in ("ckpt_path", "init_from", "init_except")}
    if "hydra" in config:  # it is a stored one, which may not name files to write
        config["hydra"] = config["hydra"] | {"files": {}}
    with starting_as_hydra_job(config, catalog):
        assembly = assemble(config, catalog)
        assembly.begin_with(weights)
        return _carry_out(assembly, catalog, command)


def _carry_out(
    assembly: Assembly,
    catalog: Catalog,
    command: Sequence[str],
    extends_with: Sequence[str] | None = None,
    pruner: Pruner | None = None,
) -> Outcome:
    """Take the run's folder, then fit and test, unless the run there has finished.

    Unless `extends_with` is None, a stored run's limits may change. It holds the keys that were typed.
    """
    plan, logger = assembly.plan, assembly.plan.build_run_logger()
    assembly.build_callbacks()
    if not (plan.run_dir and RunFolder(plan.run_dir).holds_run):
        _try_starting_weights(assembly)
    folder = RunFolder(plan.run_dir) if plan.run_dir else RunFolder.fresh(plan.name)
    folder.refuse_if_foreign()
    run_id = folder.read_record()["id"] if folder.holds_run else agent.run_id() or new_id()
    with _leaving_nothing_if_unsuited(folder), ExitStack() as lock:
        assembly.place(folder.path, run_id)
        lock.enter_context(folder.locked())
        extended = None
        if extends_with is not None and folder.holds_run:
            extended = extension(folder.read_own_config(), plan, extends_with, catalog)
            assembly.plan = extended.plan
        if admit(folder, assembly, catalog, command, (*FREE_KEYS, *(extended.keys if extended else ())), run_id):
            recorder = Recorder(folder, logger)
            with (
                console.copying_messages_to(folder.log_path),
                deferring_signals() as request,
                _reporting_the_end(recorder, catalog),
                _informing_loggers(assembly),
                ExitStack() as other_ranks,
            ):
                other_ranks.enter_context(ranks.leading(plan.trainer, follower.follow))
                if assembly.has_splits:
                    log.info("%s", assembly.data.splits.description)
                devices.announce(plan.trainer)
                if _fit(recorder, assembly, catalog, request, pruner, extended):
                    if not assembly.shares_evaluation:
                        other_ranks.close()
                    _test(recorder, assembly)
        else:
            _warn_of_losses(folder)
            log.info("This run has finished. To extend it: %s", extend_command(folder, plan, catalog))
            if plan.model.given is not None:
                restore(assembly.task, plan, Checkpoints(folder.checkpoints).for_use("best"))
            if launch.is_launched():
                with ranks.leading(plan.trainer, follower.follow):
                    pass  # the other ranks are waiting to hear this
    return Outcome(folder, assembly.task.prediction_example() if plan.is_task else None)


def _try_starting_weights(assembly: Assembly) -> None:
    """Read all that a new run starts from, so that bad input is found before a folder is made."""
    with _before_training():
        assembly.initialise()
        assembly.try_fine_tuning()
    if source := stages.named_run(assembly.plan):
        stages.load_first_stage(assembly.task, source, assembly.plan)
    if assembly.plan.ckpt_path:
        load_lightning_checkpoint(assembly.plan.ckpt_path)


@contextmanager
def _leaving_nothing_if_unsuited(folder: RunFolder) -> Iterator[None]:
    """Remove a new folder if an instrument refuses the module, or the mended command would find it taken."""
    is_new = not any(folder.path.glob("*"))
    try:
        yield
    except Unsuited:
        if is_new and not any(folder.path.rglob("*.ckpt")):
            shutil.rmtree(folder.path, ignore_errors=True)
        raise


def _warn_of_losses(folder: RunFolder) -> None:
    folder.read_history()
    try:
        Checkpoints(folder.checkpoints).for_use("best")
    except InputError as error:
        log.warning("%s", error)


def _fit(
    recorder: Recorder,
    assembly: Assembly,
    catalog: Catalog,
    request: StopRequest,
    pruner: Pruner | None = None,
    extended: Extension | None = None,
) -> bool:
    """Train from the latest checkpoint, or from the beginning. It returns False if the run was pruned."""
    plan, folder = assembly.plan, recorder.folder
    if (start := starting.rewind(recorder, assembly, extended)) is None:
        with promptly():
            assembly.initialise()
        if plan.first_stage and plan.model.given is None:
            _supply_first_stage(folder.first_stage, assembly, catalog, request)
        assembly.read_parent(folder)
        if assembly.warm_start and plan.is_task:
            assembly.warm_start.apply(assembly.task)
    starting.announce(recorder, assembly, start)
    if plan.ckpt_path and start is None:
        start = starting.from_ckpt_path(assembly)
    with recorder.copying() as logger:
        logger.start(folder, recorder.record["id"], plan.as_config())
    weights = assembly.task.state_dict() if plan.is_task and not start else assembly.first_weights
    follower.send(assembly, catalog, start, folder=folder.path, initial_weights=weights, warm_start=assembly.warm_start)
    if is_pruned := fitting.fit(assembly, start, request, recorder, pruner) == PRUNED:
        recorder.update(status="pruned")
    return not is_pruned


def _supply_first_stage(folder: RunFolder, assembly: Assembly, catalog: Catalog, request: StopRequest) -> None:
    """Load the first stage. Unless it was copied from a run, it is first trained here, as a run of its own."""
    assert assembly.plan.first_stage is not None
    if stages.named_run(assembly.plan) is None:
        with promptly():
            stage = assemble(assembly.plan.first_stage.as_config(), catalog)
        stage.place(folder.path)
        with folder.locked():
            if admit(folder, stage, catalog, (), FREE_KEYS):
                recorder = Recorder(folder, stage.plan.build_run_logger())
                with _reporting_the_end(recorder, catalog):
                    _fit(recorder, stage, catalog, request)
                    _test(recorder, stage)
    stages.load_first_stage(assembly.task, folder, assembly.plan)


def _test(recorder: Recorder, assembly: Assembly) -> None:
    """Test the best checkpoint, leave its weights in the module, and record the run as finished."""
    best: Checkpoint = Checkpoints(recorder.folder.checkpoints).for_use("best") | {"optimizer_states": []}
    best[fitting.STEPS_IN_ALL] = recorder.record["step"]
    began, progress, best_step = time.perf_counter(), best[PROGRESS_KEY], best["global_step"]
    recorder.record["metrics"] = progress["best_metrics"] if progress["best_step"] == best_step else {}
    if assembly.can("test") and assembly.plan.test:
        evaluation = fitting.evaluate(assembly, ranks.share(best), "test", recorder)
        recorder.record["timing"]["test_seconds"] = time.perf_counter() - began
        if assembly.shares_evaluation and evaluation.totals:
            with streams.apart("media"), torch.no_grad(), promptly():
                media = assembly.task.cpu().eval().media(evaluation.totals, assembly.data.splits)
            recorder.save_media(recorder.record["step"], media)
        recorder.record |= with_test_metrics(recorder.record, finite(evaluation.metrics))
    else:
        restore(assembly.task, assembly.plan, best)
    recorder.metrics_log.sync()
    recorder.update(status="finished", best_step=best_step, lines=recorder.metrics_log.length)


@contextmanager
def _before_training() -> Iterator[None]:
    try:
        with deferring_signals(), promptly():
            yield
    except Interrupted as stop:
        raise Interrupted(stop.exit_code - 128, "Interrupted before training began. Repeat the command.") from None


@contextmanager
def _informing_loggers(assembly: Assembly) -> Iterator[None]:
    """Give a project's loggers the config, and close W&B's run afterwards, as the project's own script does."""
    loggers = assembly.loggers if assembly.plan.is_project else []
    for logger in loggers:
        logger.log_hyperparams({key: value for key, value in assembly.plan.as_config().items() if key != "hydra"})
    code = 1
    try:
        yield
        code = 0
    finally:
        for logger in (each for each in loggers if is_a(type(each), "loggers.WandbLogger")):
            logger.experiment.finish(exit_code=code)


@contextmanager
def _reporting_the_end(recorder: Recorder, catalog: Catalog) -> Iterator[None]:
    """However the run ends, its record and its logger say so."""
    exit_code = 0
    try:
        yield
    except Interrupted as stop:
        exit_code = stop.exit_code
        recorder.update(status="interrupted")
        is_staged = not recorder.record["step"] and recorder.folder.first_stage.holds_run
        where = "in its first stage" if is_staged else f"at step {recorder.record['step']:,}"
        way = "call lehr.fit again" if catalog.holds_model else resume_command(recorder.folder, catalog)
        message = f"Interrupted and saved {where}. To carry on:\n  {way}"
        log.info("%s", message, extra=console.FILE_ONLY)
        raise Interrupted(exit_code - 128, message) from None
    except BaseException as error:
        exit_code = 1
        log.error("%s", error, exc_info=not isinstance(error, LehrError), extra=console.FILE_ONLY)
        with suppress(RunError):  # the first fault is the one to report
            recorder.update(status="failed", error=str(devices.explained(error) or error) or type(error).__name__)
        raise
    finally:
        with recorder.copying() as logger:
            logger.finish(recorder.record["metrics"], exit_code)
