"""Starting and resuming a run, from its config to its tested result."""

import logging
import secrets
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from lehr.config import Catalog, Config, amend
from lehr.config.values import differences, spelled
from lehr.errors import InputError, Interrupted, LehrError, RunError
from lehr.files.atomic import write_atomically
from lehr.runs import console, fitting, machine, ranks
from lehr.runs.assembly import Assembly, assemble
from lehr.runs.checkpoints import PROGRESS_KEY, Checkpoint, serialised
from lehr.runs.folder import RunFolder
from lehr.runs.follower import Job, follow
from lehr.runs.plan import check
from lehr.runs.provenance import changes_that_affect_results, provenance
from lehr.runs.recorder import Recorder
from lehr.runs.signals import deferring_signals
from lehr.runs.supervisor import Progress

log = logging.getLogger(__name__)

_FREE_KEYS = (
    *("run_dir", "logger", "callbacks.progress", "data.path", "data.num_workers"),
    *("trainer.checkpoint_minutes", "trainer.threads", "trainer.accelerator", "trainer.profile"),
    "trainer.detect_anomaly",
)
"""Keys that say where and how a run is carried out, not which run it is."""
_LENGTH_KEYS = ("trainer.max_steps", "trainer.max_epochs")


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    prediction_example: list[str] | None


def train(config: Config, catalog: Catalog, command: Sequence[str] = ()) -> Outcome | None:
    """Train and test; the same config on an existing `run_dir` resumes. Ranks other than 0 get None."""
    return _carry_out(config, catalog, command, _FREE_KEYS)


def resume(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> Outcome | None:
    config = amend(folder.read_config(), arguments, catalog) | {"run_dir": str(folder.path)}
    return _carry_out(config, catalog, (), _FREE_KEYS + _LENGTH_KEYS)


def _carry_out(config: Config, catalog: Catalog, command: Sequence[str], free_keys: Sequence[str]) -> Outcome | None:
    if ranks.is_follower():
        with ranks.joined():
            follow()
        return None
    assembly = assemble(config, catalog)  # all that can be wrong with the input is found before a folder is made
    plan, tracker = assembly.plan, assembly.plan.logger.build()
    folder = RunFolder(plan.run_dir) if plan.run_dir else RunFolder.fresh(plan.name)
    folder.refuse_if_foreign()
    with folder.locked():
        if not folder.holds_run:
            _set_up(folder, assembly, command)
        _refuse_another_run(folder, assembly, catalog, free_keys)
        record = folder.read_record()
        is_done = (
            record["status"] == "finished" and folder.read_config()["trainer"]["max_steps"] == plan.trainer.max_steps
        )
        if is_done:
            log.info("This run has finished. To extend it: %s trainer.max_steps=N", _resume_command(folder, catalog))
            if machine.launched_by_torchrun():
                with ranks.leading(plan.trainer):
                    ranks.share(None)
        else:
            with console.copying_messages_to(folder.log_path):
                _run(Recorder(folder, tracker), assembly, catalog)
    return Outcome(folder, assembly.task.prediction_example())


def _set_up(folder: RunFolder, assembly: Assembly, command: Sequence[str]) -> None:
    splits = assembly.data.splits
    folder.write_config(assembly.plan.as_config())
    write_atomically(folder.info_path, serialised(vars(splits.info)))
    sizes = {"train": len(splits.train), "val": len(splits.val), "test": len(splits.test)}
    folder.write_record(
        {
            "status": "running",
            "step": 0,
            "id": secrets.token_hex(6),
            "metrics": {},
            "data": {"fingerprint": splits.fingerprint} | sizes | splits.counts,
            "timing": {"train_seconds": 0.0},
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": list(command),
        }
        | provenance(assembly.plan.trainer)
    )


def _refuse_another_run(folder: RunFolder, assembly: Assembly, catalog: Catalog, free_keys: Sequence[str]) -> None:
    record = folder.read_record()
    stored = check(folder.read_config(), catalog).as_config()  # a key that is newer than the run gets its default
    if changed := differences(stored, assembly.plan.as_config(), ignoring=free_keys):
        lines = [f"{key} is {spelled(old)} there, and {spelled(new)} here" for key, (old, new) in changed.items()]
        remedy = "Choose another run_dir for another config."
        if "trainer.max_steps" in changed:
            remedy += f" To extend this run: {_resume_command(folder, catalog)} trainer.max_steps=N"
        raise InputError("\n".join([f"{folder.path} holds a run with another config:", *lines[:8], remedy]))
    if (now := assembly.data.splits.fingerprint) != (then := record["data"].get("fingerprint")):
        raise InputError(
            f"the data has changed since {folder.path} began: its fingerprint was {then}, and is {now}.\n"
            "Point data.path at the original, or start a new run."
        )
    if assembly.plan.trainer.max_steps < record["step"]:
        raise InputError(f"trainer.max_steps={assembly.plan.trainer.max_steps}, but the run is at {record['step']}.")


def _run(recorder: Recorder, assembly: Assembly, catalog: Catalog) -> None:
    plan, folder = assembly.plan, recorder.folder
    with deferring_signals() as request, _reporting_the_end(recorder, catalog):
        log.info("%s", assembly.data.splits.description)
        start = _rewind(recorder, assembly)
        with recorder.tracking() as tracker:
            tracker.start(folder, recorder.record["id"], plan.as_config())
        with ranks.leading(plan.trainer):
            ranks.share(Job.of(assembly, catalog, start))
            fitting.fit(assembly, start, request, recorder)
            best = ranks.share(recorder.checkpoints.for_use("best"))
            began = time.perf_counter()
            evaluation = fitting.evaluate(assembly, best, "test")
            timing = recorder.record["timing"] | {"test_seconds": time.perf_counter() - began}
        step = recorder.record["step"]
        recorder.log(step, evaluation.metrics)
        recorder.save_media(step, assembly.task.media(evaluation.totals, assembly.data.splits))
        recorder.metrics_log.sync()
        progress, best_step = best[PROGRESS_KEY], best["global_step"]
        validated = progress["best_metrics"] if progress["best_step"] == best_step else {}
        recorder.update(status="finished", metrics=validated | evaluation.metrics, best_step=best_step, timing=timing)


def _rewind(recorder: Recorder, assembly: Assembly) -> Checkpoint | None:
    """Put the folder as it was when its latest good checkpoint was saved, and return that checkpoint."""
    plan, folder = assembly.plan, recorder.folder
    start = recorder.checkpoints.latest()
    step = start["global_step"] if start else 0
    recorder.record |= {"status": "running", "error": None}
    recorder.saved(step, start[PROGRESS_KEY] if start else asdict(Progress()))
    recorder.metrics_log.rewind(step if start else None)
    folder.write_config(plan.as_config())
    weights = sum(weight.numel() for weight in assembly.task.parameters() if weight.requires_grad)
    doing = f"Resuming {plan.name} at step {step:,} of" if start else f"Training {plan.name} ({weights:,} weights) for"
    log.info("%s %s steps, in %s", doing, f"{plan.trainer.max_steps:,}", folder.path)
    if start and (changes := changes_that_affect_results(recorder.record, provenance(plan.trainer))):
        log.warning("%s, so the result may differ in its last bits from an unbroken run.", "; ".join(changes))
    for name, schedule in plan.schedules.items():
        if start and (end := schedule.arguments.get("total_steps", plan.trainer.max_steps)) < plan.trainer.max_steps:
            log.warning("schedules.%s ends at step %d, and stays at %g from there.", name, end, schedule.build()(end))
    return start


@contextmanager
def _reporting_the_end(recorder: Recorder, catalog: Catalog) -> Iterator[None]:
    """However the run ends, its record and its tracker say so."""
    exit_code = 0
    try:
        yield
    except Interrupted as stop:
        exit_code = stop.exit_code
        recorder.update(status="interrupted")
        message = f"Interrupted, and saved at step {recorder.record['step']}. To carry on:"
        log.info(message, extra=console.FILE_ONLY)
        raise Interrupted(exit_code - 128, f"{message}\n  {_resume_command(recorder.folder, catalog)}") from None
    except BaseException as error:
        exit_code = 1
        log.error("%s", error, exc_info=not isinstance(error, LehrError), extra=console.FILE_ONLY)
        with suppress(RunError):  # the first fault is the one to report
            recorder.update(status="failed", error=str(error) or type(error).__name__)
        raise
    finally:
        with recorder.tracking() as tracker:
            tracker.finish(recorder.record["metrics"], exit_code)


def _resume_command(folder: RunFolder, catalog: Catalog) -> str:
    return shlex.join(["lehr", "resume", str(folder.path), *catalog.as_arguments()])
