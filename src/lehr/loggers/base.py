"""A service that gets a copy of a run's log."""

from pathlib import Path
from typing import Any

from lehr.core import Table
from lehr.storage.folder import RunFolder
from lehr.values import Config


class RunLogger:
    """The base class of services that get a copy of a run's log. By itself it is `logger=none`, and does nothing.

    A constructor only checks its arguments, and no fault in a method ends the run.
    """

    experiment: Any = None
    """The service's own object, which a module reaches as `self.logger.experiment`."""

    def start(self, folder: RunFolder, run_id: str, config: Config) -> None:
        """Begin or resume the service's run. `run_id` is the same each time that a run is resumed."""

    def log(self, step: int, values: dict[str, float]) -> None: ...

    def log_picture(self, step: int, name: str, path: Path) -> None: ...

    def log_table(self, step: int, name: str, table: Table) -> None: ...

    def finish(self, summary: dict[str, float], exit_code: int) -> None:
        """End the service's run. `summary` holds the metrics of the best checkpoint."""
