"""Lehr from Python, for notebooks and scripts. Faults are raised as `lehr.errors.LehrError`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lehr.config import Catalog, Config, compose
from lehr.config.signatures import bind, parameters_of
from lehr.console import show_messages
from lehr.core import Task
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import read_metrics
from lehr.training import lifecycle, stored


class Run:
    """A run's folder. Every property reads it anew."""

    def __init__(self, folder: RunFolder, catalog: Catalog) -> None:
        self.path, self._folder, self._catalog = folder.path.absolute(), RunFolder(folder.path.absolute()), catalog

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> Config:
        return self._folder.read_config()

    @property
    def status(self) -> str:
        return self._folder.read_record()["status"]

    @property
    def metrics(self) -> dict[str, float]:
        """Of the best checkpoint: "val/…" and "test/…"."""
        return self._folder.read_record()["metrics"]

    def history(self) -> list[dict[str, float]]:
        """The lines of metrics.jsonl, which `pandas.DataFrame` takes as they are."""
        return read_metrics(self._folder.metrics_path)

    def model(self, checkpoint: str = "best") -> Task:
        """The LightningModule, on the CPU and in evaluation mode."""
        return stored.load_task(self._folder, self._catalog, checkpoint)

    def predict(self, **query: Any) -> list[dict[str, Any]]:
        """What `lehr predict --json` prints."""
        task = self.model(query.pop("checkpoint", "best"))
        return stored.ask(task, bind(parameters_of(task.predict), query)).table.records()

    def evaluate(self, *overrides: str) -> dict[str, float]:
        return stored.evaluate(self._folder, overrides, self._catalog) or {}

    def export(self, out: Path | str, overwrite: bool = False) -> list[Path]:
        return stored.export(self._folder, [f"out={out}", f"overwrite={overwrite}"], self._catalog)

    def resume(self, *overrides: str) -> "Run":
        lifecycle.resume(self._folder, overrides, self._catalog)
        return self


def train(*overrides: str, config_dirs: Sequence[Path | str] = ()) -> Run:
    """`lehr train`, with its KEY=VALUE arguments."""
    show_messages()
    catalog = Catalog(config_dirs)
    outcome = lifecycle.train(
        compose(overrides, catalog), catalog, ["lehr", "train", *overrides, *catalog.as_arguments()]
    )
    if outcome is None:  # under torchrun, only rank 0 has a run
        raise SystemExit(0)
    return Run(outcome.folder, catalog)


def load(path: Path | str, config_dirs: Sequence[Path | str] = ()) -> Run:
    """A run of your own model needs the `config_dirs` that it was trained with."""
    show_messages()
    return Run(RunFolder.open(path), Catalog(config_dirs))
