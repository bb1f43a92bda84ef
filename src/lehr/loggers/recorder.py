"""Everything that a run writes while it trains: its record, log and media, and the copy that its logger gets."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.loggers.logger import DummyLogger, Logger

from lehr.core import Media, Table
from lehr.loggers.base import RunLogger
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import MetricsLog

log = logging.getLogger(__name__)


def finite(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if value is not None and math.isfinite(value)}


class Recorder:
    def __init__(self, folder: RunFolder, logger: RunLogger) -> None:
        self.folder, self.logger = folder, logger
        self.record = folder.read_record()
        self.metrics_log = MetricsLog(folder.metrics_path)
        self.logger_failed = False

    def update(self, **fields: Any) -> None:
        self.record |= fields
        self.folder.write_record(self.record)

    def log(self, step: int, values: dict[str, float]) -> None:
        self.metrics_log.append(step, values)
        with self.copying() as logger:
            logger.log(step, values)

    def save_media(self, step: int, media: Media) -> None:
        from lehr.core.figures import save_media

        for name, item in media.items():
            path = save_media(item, self.folder.media, name)
            with self.copying() as logger:
                if isinstance(item, Table):
                    logger.log_table(step, name, item)
                else:
                    logger.log_picture(step, name, path)

    @contextmanager
    def copying(self) -> Iterator[RunLogger]:
        """The logger, whose faults never end a run. The first one is reported."""
        try:
            yield self.logger
        except Exception as error:
            if not self.logger_failed:
                log.warning("The tracker failed (%s). The run goes on, and metrics.jsonl has everything.", error)
            self.logger_failed = True


class RecordingLogger(Logger):
    """Lightning's way to a `Recorder`, which only rank 0 has. A checkpoint holds the log's length."""

    recorder: Recorder | None = None
    name = version = ""

    @property
    def save_dir(self) -> str | None:
        return str(self.recorder.folder.path) if self.recorder else None

    log_dir = save_dir

    @property
    def experiment(self) -> Any:
        """With no service behind it, an object that takes any call."""
        return (self.recorder and self.recorder.logger.experiment) or DummyLogger().experiment

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """A run's config is written before it starts."""

    def state_dict(self) -> dict[str, int]:
        if self.recorder:
            self.recorder.metrics_log.sync()
        return {"lines": self.recorder.metrics_log.length if self.recorder else 0}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if self.recorder:
            self.recorder.metrics_log.rewind(state["lines"])


class LineLogger(RecordingLogger):
    """Gathers what is logged at one step into one line, whose "step" counts the optimizer steps that are done."""

    def __init__(self, recorder: Recorder | None, current_step: Callable[[], int], has_epochs: bool) -> None:
        self.recorder, self.current_step, self.has_epochs = recorder, current_step, has_epochs
        self.step, self.line = 0, dict[str, float]()
        self.on_line: Callable[[dict[str, float]], None] = lambda line: None

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if self.current_step() != self.step or self.line.keys() & metrics.keys() - {"epoch"}:
            self.end_line()
        self.step = self.current_step()
        self.line |= {name: plain_number(v) for name, v in metrics.items() if name != "epoch" or self.has_epochs}

    def end_line(self) -> None:
        if line := self.line:
            self.line = {}
            if self.recorder:
                self.recorder.log(self.step, line)
            self.on_line(line)

    def finalize(self, status: str) -> None:
        if status == "success":
            self.end_line()


def plain_number(value: Any) -> float:
    return value if type(value) is int else float(value)
