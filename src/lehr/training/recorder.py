"""Everything that a run writes while it trains: its record, log, checkpoints and media, and the tracker's copy."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from lehr.core import Media, Table
from lehr.core.figures import save_media
from lehr.loggers.base import RunLogger
from lehr.storage.checkpoints import Checkpoints
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import MetricsLog

log = logging.getLogger(__name__)

Pruner: TypeAlias = Callable[[int, float], bool]
"""Given a step and the monitored metric there, whether a search wants the run to end."""


class Recorder:
    def __init__(self, folder: RunFolder, tracker: RunLogger, pruner: Pruner | None = None) -> None:
        self.folder, self.tracker, self.pruner = folder, tracker, pruner
        self.record = folder.read_record()
        self.metrics_log = MetricsLog(folder.metrics_path)
        self.checkpoints = Checkpoints(folder.checkpoints)
        self.tracker_failed = False

    def update(self, **fields: Any) -> None:
        self.record |= fields
        self.folder.write_record(self.record)

    def saved(self, step: int, progress: dict[str, Any]) -> None:
        """Bring run.json into line with the checkpoint at `step`."""
        self.update(
            step=step,
            best_step=progress["best_step"],
            stop_reason=progress["stop_reason"],
            metrics=progress["best_metrics"],
            timing={"train_seconds": progress["train_seconds"]},
        )

    def log(self, step: int, values: dict[str, float]) -> None:
        self.metrics_log.append(step, values)
        with self.tracking() as tracker:
            tracker.log(step, values)

    def save_media(self, step: int, media: Media) -> None:
        for name, item in media.items():
            path = save_media(item, self.folder.media, name)
            with self.tracking() as tracker:
                if isinstance(item, Table):
                    tracker.log_table(step, name, item)
                else:
                    tracker.log_picture(step, name, path)

    @contextmanager
    def tracking(self) -> Iterator[RunLogger]:
        """The tracker, whose faults never end a run. The first one is reported."""
        try:
            yield self.tracker
        except Exception as error:
            if not self.tracker_failed:
                log.warning("The tracker failed (%s). The run goes on, and metrics.jsonl has everything.", error)
            self.tracker_failed = True
