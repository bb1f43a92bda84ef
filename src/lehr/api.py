"""Lehr from Python, for notebooks and scripts. Faults are raised as `lehr.errors.LehrError`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from lehr.config import Catalog, Config, compose
from lehr.config.signatures import bind, parameters_of
from lehr.console import show_messages
from lehr.storage.folder import RunFolder
from lehr.training import lifecycle, objects, stored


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
        """Of the best checkpoint: those of its validation and its test."""
        return self._folder.read_record()["metrics"]

    def history(self) -> list[dict[str, float]]:
        """The lines of metrics.jsonl, which `pandas.DataFrame` takes as they are."""
        return self._folder.read_history()

    def model(self, checkpoint: str = "best") -> Any:
        """The LightningModule, on the CPU and in evaluation mode."""
        return stored.load_task(self._folder, self._catalog, checkpoint)

    def datamodule(self) -> Any:
        """The LightningDataModule, with the run's own splits and vocabulary; None if the module has its own loaders."""
        return stored.load_data(self._folder, self._catalog)

    def predict(self, **query: Any) -> list[dict[str, Any]]:
        """What `lehr predict --json` prints."""
        task = stored.load_answering(self._folder, self._catalog, query.pop("checkpoint", "best"), "predict")
        return stored.ask(task, bind(parameters_of(task.predict), query)).table.records()

    def evaluate(self, *overrides: str) -> dict[str, float]:
        return stored.evaluate(self._folder, overrides, self._catalog) or {}

    def export(self, out: Path | str, overwrite: bool = False) -> list[Path]:
        return stored.export(self._folder, [f"out={out}", f"overwrite={overwrite}"], self._catalog)

    def resume(self, *overrides: str) -> "Run":
        show_messages()
        lifecycle.resume(self._folder, overrides, self._catalog)
        return self


def train(*overrides: str, config_dirs: Sequence[Path | str] = (), config_name: str = "train") -> Run:
    """`lehr train`, with its KEY=VALUE arguments."""
    show_messages()
    catalog = Catalog(config_dirs, config_name)
    return _trained(compose(overrides, catalog), catalog, ["lehr", "train", *overrides, *catalog.as_arguments()])


def fit(
    model: Any,
    data: Any = None,
    *overrides: str,
    val_dataloaders: Any = None,
    test_dataloaders: Any = None,
    run_dir: Path | str | None = None,
    seed: int | None = None,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    callbacks: Any = (),
    logger: Any = None,
    **trainer: Any,
) -> Run:
    """`lehr train` for objects that are made already. It leaves the model with the best checkpoint's weights.

    Calling it again with the same `run_dir` resumes the run, and a higher `max_epochs` or `max_steps` extends it.

    Args:
        data: a LightningDataModule, or the training loader; None if the model has its own loaders.
        overrides: KEY=VALUE arguments of `lehr train`, such as "schedule@schedules.lr=warmup_cosine".
        seed: of the order of batches and the draws in training. The starting weights are the model's own.
        monitor, mode: the logged metric that chooses the best checkpoint; by default a `ModelCheckpoint`'s.
        callbacks: Lightning's callbacks, beside those of `callbacks=default`.
        logger: an option such as "tensorboard", Lightning's loggers, or False; by default W&B.
        trainer: any arguments of `Trainer`.
    """
    show_messages()
    named = {"run_dir": run_dir, "seed": seed, "monitor.metric": monitor, "monitor.mode": mode}
    named["logger"] = logger if isinstance(logger, str) else None if logger in (None, True) else "none"
    parts = {"callbacks": callbacks, "logger": () if isinstance(logger, str | bool) else logger}
    given = {
        f"{group}.{type(each).__name__}_{place}": each
        for group, listed in parts.items()
        for place, each in enumerate(listed if isinstance(listed, list | tuple) else [listed] * (listed is not None))
    }
    for spelling in ("datamodule", "train_dataloaders"):  # those of `Trainer.fit`
        data = trainer.pop(spelling) if data is None and spelling in trainer else data
    values = [*(f"{key}={value}" for key, value in named.items() if value is not None), *overrides]
    data, catalog = objects.as_datamodule(model, data, val_dataloaders, test_dataloaders), Catalog()
    return _trained(objects.config_for(model, data, given, trainer, values, catalog), catalog, objects.COMMAND)


def load(path: Path | str, config_dirs: Sequence[Path | str] = ()) -> Run:
    """A run of your own model needs its `config_dirs` or, if `fit` made it, its classes imported."""
    folder, catalog = RunFolder.open(path), Catalog(config_dirs)
    if folder.read_record().get("command") == objects.COMMAND:
        catalog.objects = objects.imported_classes(folder.read_config())
    return Run(folder, catalog)


def _trained(config: Config, catalog: Catalog, command: Sequence[str]) -> Run:
    if (outcome := lifecycle.train(config, catalog, command)) is None:  # under torchrun, only rank 0 has a run
        raise SystemExit(0)
    return Run(outcome.folder, catalog)
