"""Everything that a run writes while it trains: its record, log and media, and the copy that its logger gets."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger, Logger

from lehr.core import Media, Table
from lehr.loggers.base import RunLogger
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import MetricsLog

log = logging.getLogger(__name__)


def finite(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if value is not None and math.isfinite(value)}


class Recorder:
    """Writes a run's record, metrics and media to its folder, and copies the last two to its logger."""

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
                log.warning("The logger failed (%s). The run goes on, and metrics.jsonl has everything.", error)
            self.logger_failed = True


class _Experiment:
    """The service's own object. A call that it lacks, such as one meant for another service, must not end the run."""

    def __init__(self, own: object) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._own is None:
            return getattr(DummyLogger().experiment, name)
        return getattr(self._own, name) if hasattr(self._own, name) else _unheard(f"self.logger.experiment.{name}")


def _unheard(call: str) -> Callable[..., None]:
    service = "logger=tensorboard" if ".add_" in call else "a logger that has it"
    return lambda *args, **kwargs: warnings.warn(f"{call} goes nowhere. To keep it, choose {service}.", stacklevel=2)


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
        return _Experiment(self.recorder and self.recorder.logger.experiment)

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
        if others := {name: value for name, value in metrics.items() if not is_number(value)}:
            metrics = {name: value for name, value in metrics.items() if name not in others}
            if self.recorder:  # text and pictures, for a service that takes them
                with self.recorder.copying() as logger:
                    logger.log(self.step, others)
        self.line |= {name: plain_number(v) for name, v in metrics.items() if name != "epoch" or self.has_epochs}

    def __getattr__(self, name: str) -> Any:
        """The further methods of Lightning's `WandbLogger`."""
        if name not in ("log_image", "log_text", "log_table", "log_audio", "log_video", "watch"):
            raise AttributeError(name)
        if (run := getattr(self.recorder and self.recorder.logger, "run", None)) is None:
            return _unheard(f"self.logger.{name}")
        with warnings.catch_warnings(action="ignore"):  # that a run is in progress already
            return getattr(WandbLogger(experiment=run), name)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"step": self.step, "line": dict(self.line)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.step, self.line = state.get("step", 0), dict(state.get("line", {}))

    def withdraw(self, names: set[str]) -> None:
        self.line = {name: value for name, value in self.line.items() if name not in names}

    def end_line(self) -> None:
        if line := self.line:
            self.line = {}
            if self.recorder:
                self.recorder.log(self.step, line)
            self.on_line(line)

    def finalize(self, status: str) -> None:
        if status == "success":
            self.end_line()


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or math.prod(getattr(value, "shape", (0,))) == 1


def plain_number(value: Any) -> float:
    return value if type(value) is int else float(value)
