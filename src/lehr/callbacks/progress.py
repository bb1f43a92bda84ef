"""Progress with the time left: a live bar on a terminal, plain lines anywhere else.

Lightning's bars start again at each epoch, which may be a few milliseconds long, and fill a log file with redraws.
"""

import logging
import math
import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import PositiveFloat
from pytorch_lightning import LightningModule, Trainer
from rich import progress
from rich.console import Console

from lehr.callbacks.base import Callback, total_steps

log = logging.getLogger(__name__)

_BAR_REFRESH_SECONDS = 0.2
_LONG_SECONDS = 2.0


class Progress(Callback):
    """Shows a line for each validation and, without a terminal, one every `line_seconds` between them.

    A validation or a test that turns out to be long shows its own progress.
    """

    def __init__(self, line_seconds: PositiveFloat = 15.0) -> None:
        self.line_seconds = line_seconds
        self.bar: progress.Progress | None = None
        self.loss = ""
        self.started_at = self.shown_at = time.monotonic()
        self.first_step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started_at = self.shown_at = time.monotonic()
        self.first_step, self.run.max_steps = trainer.global_step, total_steps(trainer)
        if trainer.is_global_zero and sys.stderr.isatty() and not trainer.progress_bar_callback:
            columns = (progress.BarColumn(), progress.TextColumn("{task.description}", markup=False))
            console = Console(stderr=True, soft_wrap=True)
            self.bar = progress.Progress(*columns, console=console, transient=True, auto_refresh=False)
            self.bar.add_task("", total=max(0, self.run.max_steps) or None, completed=self.run.step)
            self.bar.start()

    def on_step_end(self) -> None:
        if time.monotonic() - self.shown_at < (_BAR_REFRESH_SECONDS if self.bar else self.line_seconds):
            return
        self.shown_at = time.monotonic()
        self._show(self._line())

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.evaluation_began, self.evaluated, self.has_shown_evaluation = time.monotonic(), 0, False

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self.evaluated += 1
        now = time.monotonic()
        pause = _BAR_REFRESH_SECONDS if self.bar else self.line_seconds if self.has_shown_evaluation else 0
        if now - self.evaluation_began < _LONG_SECONDS or now - self.shown_at < pause or not trainer.is_global_zero:
            return
        self.shown_at, self.has_shown_evaluation = now, True
        batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        total = sum(trainer.num_sanity_val_batches if trainer.sanity_checking else batches)
        if self.evaluated == total:
            return
        line = f"{'testing' if trainer.testing else 'validating'}: batch {self.evaluated:,}"
        if self.evaluated < total < math.inf:
            seconds_left = (now - self.evaluation_began) / self.evaluated * (total - self.evaluated)
            line += f" of {total:,}  {timedelta(seconds=round(seconds_left))} left"
        self._show(line)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end

    def on_logged(self, values: dict[str, float]) -> None:
        losses = [name for name in values if "loss" in name and not name.startswith(("val", "test"))]
        others = [name for name in values if name.startswith("train") and name != "train/gradient_norm"]
        if losses := losses or others * ("loss" not in self.loss):
            self.loss = f"{losses[0]} {values[losses[0]]:.4f}"
        if (name := self.run.monitor or next((n for n in values if n.startswith("val")), None)) in values:
            self.shown_at = time.monotonic()
            log.info("%s", self._line(f"{name} {values[str(name)]:.4f}"))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.bar:
            with suppress(OSError):
                self.bar.stop()
            self.bar = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _show(self, line: str) -> None:
        if not self.bar:
            log.info("%s", line)
            return
        with suppress(OSError):  # a closed terminal must not end the run before it has saved
            self.bar.update(self.bar.task_ids[0], completed=self.run.step, description=line, refresh=True)

    def _line(self, validation: str = "") -> str:
        step, total = self.run.step, self.run.max_steps
        seconds_left = (time.monotonic() - self.started_at) / max(1, step - self.first_step) * (total - step)
        left = f"{timedelta(seconds=round(seconds_left))} left" if step < total else ""
        return "  ".join(
            filter(None, [f"step {step:>{len(str(total))}}" + f"/{total}" * (total >= 0), self.loss, validation, left])
        )
