"""The contract that every model must meet, for Lehr's tests and for yours.

```python
def test_my_model(tmp_path):
    check_contract(["model=mine", "data.batch_size=8"], tmp_path, config_dirs=["my_conf"])
```
"""

import copy
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from pytorch_lightning import Trainer

from lehr.callbacks.exact_resume import ExactResume, Stopped
from lehr.config import Catalog, compose
from lehr.errors import Interrupted
from lehr.loggers.recorder import finite
from lehr.storage.checkpoints import Checkpoints
from lehr.storage.folder import RunFolder, tested_names
from lehr.storage.metrics import read_metrics
from lehr.training import stored
from lehr.training.assembly import assemble
from lehr.training.lifecycle import resume, train
from lehr.values import Config

__all__ = ["Crash", "assert_same_run", "check_contract", "stopping_at"]

_TIMING_PREFIXES = ("speed/", "memory/")


class Crash(Exception):
    """The exception with which `stopping_at` ends a run with nothing saved, as a kill does."""


@contextmanager
def stopping_at(step: int, crash: bool = False) -> Iterator[None]:
    """A context manager that stops the run inside it, or that run's first stage, at a given step.

    Args:
        step: the number of optimizer steps after which to stop.
        crash: whether to stop with a `Crash`, which saves nothing, in place of a SIGTERM, which saves a checkpoint.

    Raises:
        AssertionError: if the run never reaches that step.
    """
    between_batches, end, stopped = ExactResume.between_batches, ExactResume.on_train_end, False

    def stopping(hook: Callable[..., None]) -> Callable[..., None]:
        def stop(self: ExactResume, trainer: Trainer, *arguments: Any, **options: Any) -> None:
            nonlocal stopped
            stopped = trainer.global_step >= step
            if stopped and not crash:
                signal.raise_signal(signal.SIGTERM)
            hook(self, trainer, *arguments, **options)
            if stopped and crash:
                raise Crash

        return stop

    hooks = {"between_batches": stopping(between_batches), "on_train_end": stopping(end)}
    with mock.patch.multiple(ExactResume, **hooks), suppress(*[Crash] if crash else [Interrupted, Stopped]):  # type: ignore[call-overload]
        yield
    assert stopped, f"the run did not stop at step {step}"


@dataclass(frozen=True)
class _Stop:
    description: str
    saved_step: int
    is_in_first_stage: bool


def check_contract(overrides: Sequence[str], folder: Path, config_dirs: Sequence[Path | str] = ()) -> None:
    """Assert that a run which is stopped again and again ends bit for bit as one that is left alone.

    It is stopped in mid-epoch, on a validating step and at an epoch's end, and crashes once between checkpoints.
    `lehr eval` must then repeat its test metrics. Choose data and a batch size that give an epoch few steps.

    Args:
        overrides: the arguments of `lehr train` that give the model and its data.
        folder: where the two runs go, as `alone/` and `stopped/`.
        config_dirs: folders of your own configs, searched before Lehr's, as with `--config-dir`.

    Raises:
        AssertionError: if the runs differ. A note on it says after which stop their logs parted.
    """
    catalog = Catalog(config_dirs)
    assembly = assemble(compose([*overrides, "logger=none"], catalog), catalog)
    settings = assembly.plan.trainer
    batches = assembly.data.training_order(0, settings.world_size).batches_per_epoch if assembly.has_splits else 1
    epoch_end = -(-batches // settings.accumulate_grad_batches)
    steps = max(epoch_end + 3, 10)
    common = [f"trainer.max_steps={steps}", "trainer.val_check_interval=4", "trainer.log_every_n_steps=2"]
    alone, stopped = RunFolder(folder / "alone"), RunFolder(folder / "stopped")

    def config_of(run: RunFolder) -> Config:
        return compose([*overrides, *common, "logger=none", f"run_dir={run.path}"], catalog)

    train(config_of(alone), catalog)
    config = config_of(stopped)
    stops = sorted({1: False, 4: False, 6: True, epoch_end: False}.items())
    if not assembly.has_splits:  # its epoch's length is not known
        stops = [(step, step == 6) for step in range(1, steps - 1)]
    if stage := assembly.plan.first_stage:
        stops = [(step, crash) for step, crash in stops if step <= stage.trainer.max_steps] + stops
    made = []
    for step, crash in stops:
        if not stage and stopped.holds_run and not crash and stopped.read_record()["step"] >= step:
            continue  # with several optimizers, a batch takes several steps
        with stopping_at(step, crash):
            train(copy.deepcopy(config), catalog)
        is_in_stage = stage is not None and stopped.first_stage.read_record()["status"] != "finished"
        saved = (stopped.first_stage if is_in_stage else stopped).read_record()["step"]
        made.append(_Stop(f"the {'crash' if crash else 'SIGTERM'} at step {step}", saved, is_in_stage))
    resume(stopped, [], catalog)
    try:
        assert_same_run(alone.path, stopped.path)
    except (AssertionError, ValueError) as error:  # the latter is for logs of different lengths
        error.add_note(_where_they_part(alone, stopped, made))
        raise
    if names := tested_names(record := alone.read_record()):
        again, tested = finite(stored.evaluate(stopped, [], catalog) or {}), [record["metrics"][n] for n in names]
        torch.testing.assert_close(list(again.values()), tested, rtol=1e-5, atol=1e-7)


def assert_same_run(expected: Path, actual: Path) -> None:
    """Assert that two runs have exactly the same weights, optimizer states, logs (timings aside) and results.

    Args:
        expected: the folder of one run.
        actual: the folder of the other.
    """
    first, second = RunFolder(expected), RunFolder(actual)
    for name in ("last", "best"):
        one, other = (Checkpoints(run.checkpoints).load(name) for run in (first, second))
        assert one["global_step"] == other["global_step"], f"{name}.ckpt is from another step"
        torch.testing.assert_close(other["state_dict"], one["state_dict"], rtol=0, atol=0)
        for mine, theirs in zip(one["optimizer_states"], other["optimizer_states"], strict=True):
            torch.testing.assert_close(theirs.get("state"), mine.get("state"), rtol=0, atol=0)
    for line, twin in zip(_repeatable_lines(first), _repeatable_lines(second), strict=True):
        assert line == twin, f"the logs differ:\n{line}\n{twin}"
    for key in ("status", "step", "best_step", "metrics"):
        assert first.read_record()[key] == second.read_record()[key], f"run.json differs in {key}"


def _where_they_part(alone: RunFolder, stopped: RunFolder, stops: Sequence[_Stop]) -> str:
    """The first line in which the logs differ, and the stops from which the run went on just before it."""
    for in_stage, runs in ((True, (alone.first_stage, stopped.first_stage)), (False, (alone, stopped))):
        lines, twins = map(_repeatable_lines, runs)
        if (
            step := next((one["step"] for one, other in zip(lines, twins, strict=False) if one != other), None)
        ) is None:
            continue
        agreed = max((line["step"] for line in lines if line["step"] < step), default=0)
        earlier = [stop for stop in stops if stop.is_in_first_stage == in_stage and stop.saved_step < step]
        suspects = [stop for stop in earlier if stop.saved_step >= agreed] or earlier[-1:]
        when = f"after {' and '.join(stop.description for stop in suspects)}" if suspects else "before any stop"
        return f"The logs{' of the first stage' * in_stage} first differ at step {step}, {when}."
    return "The logs agree as far as both go, so they do not show at which stop the runs parted."


def _repeatable_lines(run: RunFolder) -> list[dict[str, Any]]:
    lines = read_metrics(run.metrics_path)
    return [{key: value for key, value in line.items() if not key.startswith(_TIMING_PREFIXES)} for line in lines]
