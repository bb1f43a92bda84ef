"""Starting and resuming a run, from its config to its tested result."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass

import torch

from lehr import console
from lehr.config import Catalog, Config, amend
from lehr.core import streams
from lehr.errors import Interrupted, LehrError, RunError
from lehr.signals import StopRequest, deferring_signals
from lehr.storage.checkpoints import PROGRESS_KEY, Checkpoint, load_tensors
from lehr.storage.folder import FREE_KEYS, RunFolder
from lehr.training import fitting, machine, ranks, stages
from lehr.training.admission import admit, resume_command
from lehr.training.assembly import Assembly, assemble
from lehr.training.follower import Job, follow
from lehr.training.provenance import changes_that_affect_results, provenance
from lehr.training.recorder import Pruner, Recorder
from lehr.training.supervisor import PRUNED, Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    prediction_example: list[str] | None


def train(
    config: Config, catalog: Catalog, command: Sequence[str] = (), pruner: Pruner | None = None
) -> Outcome | None:
    """Train and test; the same config on an existing `run_dir` resumes. Ranks other than 0 get None."""
    if ranks.is_follower():
        follow()
        return None
    return _carry_out(
        assemble(stages.with_named_first_stage(config, catalog), catalog), catalog, command, FREE_KEYS, pruner
    )


def resume(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> Outcome | None:
    if ranks.is_follower():
        follow()
        return None
    config = amend(folder.read_config(), arguments, catalog) | {"run_dir": str(folder.path)}
    assembly = assemble(config, catalog, load_tensors(folder.info_path))  # with the vocabulary that it began with
    return _carry_out(assembly, catalog, (), (*FREE_KEYS, "trainer.max_steps", "trainer.max_epochs"))


def start_from(weights: dict[str, torch.Tensor], config: Config, catalog: Catalog, command: Sequence[str]) -> Outcome:
    """A new run that begins with these weights."""
    assembly = assemble(config, catalog)
    assembly.task.load_state_dict(weights)
    assembly.is_initialised = True
    return _carry_out(assembly, catalog, command, FREE_KEYS)


def _carry_out(
    assembly: Assembly, catalog: Catalog, command: Sequence[str], free_keys: Sequence[str], pruner: Pruner | None = None
) -> Outcome:
    plan, tracker = assembly.plan, assembly.plan.logger.build()
    if not (plan.run_dir and RunFolder(plan.run_dir).holds_run):  # all bad input is found before a folder is made
        assembly.initialise()
        if source := stages.named_run(plan):
            stages.load_first_stage(assembly.task, source, plan)
    folder = RunFolder(plan.run_dir) if plan.run_dir else RunFolder.fresh(plan.name)
    folder.refuse_if_foreign()
    with folder.locked():
        if admit(folder, assembly, catalog, command, free_keys):
            recorder = Recorder(folder, tracker, pruner)
            with (
                console.copying_messages_to(folder.log_path),
                deferring_signals() as request,
                _reporting_the_end(recorder, catalog),
                ranks.leading(plan.trainer),
            ):
                log.info("%s", assembly.data.splits.description)
                _run(recorder, assembly, catalog, request)
        else:
            log.info("This run has finished. To extend it: %s trainer.max_steps=N", resume_command(folder, catalog))
            if machine.launched_by_torchrun():
                with ranks.leading(plan.trainer):
                    pass  # the other ranks are waiting to hear this
    return Outcome(folder, assembly.task.prediction_example())


def _run(recorder: Recorder, assembly: Assembly, catalog: Catalog, request: StopRequest) -> None:
    plan, folder = assembly.plan, recorder.folder
    if (start := _rewind(recorder, assembly)) is None:
        assembly.initialise()
        if plan.first_stage:
            _supply_first_stage(folder.first_stage, assembly, catalog, request)
    _announce(recorder, assembly, start)
    with recorder.tracking() as tracker:
        tracker.start(folder, recorder.record["id"], plan.as_config())
    ranks.share(Job.of(assembly, catalog, start, initial_weights=None if start else assembly.task.state_dict()))
    if fitting.fit(assembly, start, request, recorder) == PRUNED:
        recorder.update(status="pruned")
    else:
        _test(recorder, assembly)


def _supply_first_stage(folder: RunFolder, assembly: Assembly, catalog: Catalog, request: StopRequest) -> None:
    """Unless it was copied from a run, it is trained here, as a run of its own that resumes like any other."""
    assert assembly.plan.first_stage is not None
    if stages.named_run(assembly.plan) is None:
        stage = assemble(assembly.plan.first_stage.as_config(), catalog)
        with folder.locked():
            if admit(folder, stage, catalog, (), FREE_KEYS):
                recorder = Recorder(folder, stage.plan.logger.build())
                with _reporting_the_end(recorder, catalog):
                    _run(recorder, stage, catalog, request)
    stages.load_first_stage(assembly.task, folder, assembly.plan)


def _rewind(recorder: Recorder, assembly: Assembly) -> Checkpoint | None:
    """Put the folder as it was when its latest good checkpoint was saved, and return that checkpoint."""
    start = recorder.checkpoints.latest()
    recorder.record |= {"status": "running", "error": None}
    recorder.saved(start["global_step"] if start else 0, start[PROGRESS_KEY] if start else asdict(Progress()))
    recorder.metrics_log.rewind(start["global_step"] if start else None)
    recorder.folder.write_config(assembly.plan.as_config())
    return start


def _announce(recorder: Recorder, assembly: Assembly, start: Checkpoint | None) -> None:
    plan, steps = assembly.plan, assembly.plan.trainer.max_steps
    if start is None:
        weights = sum(weight.numel() for weight in assembly.task.parameters() if weight.requires_grad)
        log.info("%s", f"Training {plan.name} ({weights:,} weights) for {steps:,} steps, in {recorder.folder.path}")
        return
    log.info("%s", f"Resuming {plan.name} at step {start['global_step']:,} of {steps:,}, in {recorder.folder.path}")
    if changes := changes_that_affect_results(recorder.record, provenance(plan.trainer)):
        log.warning("%s, so the result may differ slightly from an unbroken run's.", "; ".join(changes))
    for name, schedule in plan.schedules.items():
        if (end := schedule.arguments.get("total_steps", steps)) < steps:
            log.warning("schedules.%s ends at step %d, and stays at %g from there.", name, end, schedule.build()(end))


def _test(recorder: Recorder, assembly: Assembly) -> None:
    best: Checkpoint = ranks.share(recorder.checkpoints.for_use("best") | {"optimizer_states": []})
    began = time.perf_counter()
    evaluation = fitting.evaluate(assembly, best, "test")
    timing = recorder.record["timing"] | {"test_seconds": time.perf_counter() - began}
    step, progress, best_step = recorder.record["step"], best[PROGRESS_KEY], best["global_step"]
    recorder.log(step, evaluation.metrics)
    streams.reseed("media")
    with torch.no_grad():
        recorder.save_media(step, assembly.task.cpu().eval().media(evaluation.totals, assembly.data.splits))
    recorder.metrics_log.sync()
    validated = progress["best_metrics"] if progress["best_step"] == best_step else {}
    recorder.update(status="finished", metrics=validated | evaluation.metrics, best_step=best_step, timing=timing)


@contextmanager
def _reporting_the_end(recorder: Recorder, catalog: Catalog) -> Iterator[None]:
    """However the run ends, its record and its tracker say so."""
    exit_code = 0
    try:
        yield
    except Interrupted as stop:
        exit_code = stop.exit_code
        recorder.update(status="interrupted")
        where = f"at step {recorder.record['step']:,}" if recorder.record["step"] else "in its first stage"
        message = f"Interrupted and saved {where}. To carry on:\n  {resume_command(recorder.folder, catalog)}"
        log.info("%s", message, extra=console.FILE_ONLY)
        raise Interrupted(exit_code - 128, message) from None
    except BaseException as error:
        exit_code = 1
        log.error("%s", error, exc_info=not isinstance(error, LehrError), extra=console.FILE_ONLY)
        with suppress(RunError):  # the first fault is the one to report
            recorder.update(status="failed", error=str(error) or type(error).__name__)
        raise
    finally:
        with recorder.tracking() as tracker:
            tracker.finish(recorder.record["metrics"], exit_code)
