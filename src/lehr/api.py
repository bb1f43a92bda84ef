"""Lehr from Python, for notebooks and scripts. Faults are raised as `lehr.errors.LehrError`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from lehr.config import Catalog, Config, compose
from lehr.config.mappings import Overrides, as_arguments, as_grid
from lehr.config.signatures import bind, parameters_of
from lehr.console import show_messages
from lehr.errors import InputError, RunError
from lehr.files.dataframes import dataframe
from lehr.reports.finding import find_runs
from lehr.reports.report import Report
from lehr.storage.folder import RunFolder
from lehr.training import lifecycle, objects, stored
from lehr.training.trainer import as_list
from lehr.values import flatten


class Run:
    """A training run, read from its folder.

    `lehr.train`, `lehr.fit` and `lehr.load` return one. Every property reads the folder anew.

    Args:
        folder: the run's folder.
        catalog: the config folders, which say which classes the run may name.

    Attributes:
        path: the absolute path of the folder.
    """

    def __init__(self, folder: RunFolder, catalog: Catalog) -> None:
        self.path = folder.path.absolute()
        self._folder, self._catalog = RunFolder(self.path), catalog

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> Config:
        """The resolved config, as nested dictionaries: the content of `config.yaml`."""
        return self._folder.read_config()

    @property
    def status(self) -> str:
        """One of `"running"`, `"finished"`, `"interrupted"`, `"failed"` and `"pruned"`.

        A run that was killed still says `"running"`.
        """
        return self._folder.read_record()["status"]

    @property
    def metrics(self) -> dict[str, float]:
        """The validation and test metrics of the best checkpoint, by name."""
        return self._folder.read_record()["metrics"]

    def history(self) -> list[dict[str, float]]:
        """Everything that was logged: a dictionary for each line of `metrics.jsonl`, with its `step`."""
        return self._folder.read_history()

    def to_dataframe(self) -> Any:
        """The history as a pandas `DataFrame`, with a row for each step and a column for each metric."""
        rows: dict[float, dict[str, float]] = {}
        for line in self.history():
            rows.setdefault(line["step"], {}).update(line)
        names = dict.fromkeys(["step", *(name for row in rows.values() for name in row)])
        return dataframe(list(rows.values()), list(names))

    def model(self, checkpoint: str = "best") -> Any:
        """Load the trained `LightningModule`, on the CPU and in evaluation mode.

        Args:
            checkpoint: `"best"` or `"last"`.
        """
        return stored.load_task(self._folder, self._catalog, checkpoint)

    def datamodule(self) -> Any:
        """Make the run's `LightningDataModule`, with its own splits and vocabulary.

        Returns:
            The datamodule, or `None` if the module has its own loaders.
        """
        return stored.load_data(self._folder, self._catalog)

    def predict(self, **query: Any) -> list[dict[str, Any]]:
        """Ask the trained model a question, as `lehr predict` does.

        Args:
            **query: the arguments of the model's `predict`, which `lehr predict RUN --help` lists, and `checkpoint`.

        Returns:
            A dictionary for each row of the answer, as `lehr predict --json` prints them.

        Raises:
            InputError: if the query is wrong, or the model is not a `Task`.
        """
        task = stored.load_answering(self._folder, self._catalog, query.pop("checkpoint", "best"), "predict")
        return stored.ask(task, bind(parameters_of(task.predict), query)).table.records()

    def evaluate(self, *overrides: Overrides) -> dict[str, float]:
        """Measure a checkpoint on the run's data or on other data, as `lehr eval` does.

        Args:
            *overrides: such as `"split=val"`, `"checkpoint=last"` or `{"data.path": "other.tsv"}`.

        Returns:
            The metrics, by name. They are not written to the run's folder.
        """
        return stored.evaluate(self._folder, as_arguments(overrides), self._catalog) or {}

    def export(self, out: Path | str, overwrite: bool = False) -> list[Path]:
        """Write the best checkpoint in a form that other tools read, as `lehr export` does.

        Args:
            out: the folder to write to.
            overwrite: whether to replace files there that have other content.

        Returns:
            The files that were written.
        """
        return stored.export(self._folder, as_arguments([{"out": out, "overwrite": overwrite}]), self._catalog)

    def resume(self, *overrides: Overrides) -> "Run":
        """Carry the run on from its latest checkpoint, as `lehr resume` does.

        Args:
            *overrides: what may change within a run, such as a higher `"trainer.max_steps=2000"`.

        Returns:
            This run.
        """
        show_messages()
        lifecycle.resume(self._folder, as_arguments(overrides), self._catalog)
        return self


class Sweep:
    """A grid or a search over many runs, read from its folder.

    `lehr.sweep` returns one. Every property reads the folder anew.

    Args:
        path: the sweep's folder.
        catalog: the config folders, which say which classes its runs may name.
    """

    def __init__(self, path: Path, catalog: Catalog) -> None:
        self.path, self._catalog = path.absolute(), catalog

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"

    @property
    def runs(self) -> list[Run]:
        """The runs that have finished."""
        return [Run(run.folder, self._catalog) for run in find_runs([self.path])[0]]

    @property
    def best(self) -> list[Run]:
        """The runs of the setting whose mean is best on validation: one for each seed and fold.

        A setting that lacks some, such as a trial whose later runs failed, is passed over.

        Raises:
            InputError: if the runs do not all have the same data and monitored metric.
        """
        comparisons = self.report().comparisons
        if len(comparisons) != 1 or not comparisons[0].monitor:
            raise InputError(
                f"{self.path} has no one ranking: that takes runs with the same data and monitored metric."
            )
        first_whole = max(comparisons[0].groups, key=lambda group: len(group.runs))
        return [Run(run.folder, self._catalog) for run in first_whole.runs]

    def report(self) -> Report:
        """Compare the sweep's settings in a `Report`, as `lehr report` does."""
        return Report([self.path])


def train(*overrides: Overrides, config_dirs: Sequence[Path | str] = (), config_name: str = "train") -> Run:
    """Train and test a model from its config, as `lehr train` does.

    Calling it again with the same config and `run_dir` resumes the run.

    Args:
        *overrides: the command's arguments, such as `"model=transe"`, or mappings, nested or with dotted keys,
            whose values are taken as they are.
        config_dirs: folders of your own configs, searched before Lehr's, as with `--config-dir`.
        config_name: the root config's file, as with `--config-name`.

    Returns:
        The finished run.

    Raises:
        InputError: if the config or the data is wrong.
        RunError: if the numbers diverge, or the folder cannot be written.
        Interrupted: if a signal stops the run.
    """
    show_messages()
    arguments, catalog = as_arguments(overrides), Catalog(config_dirs, config_name)
    return _trained(compose(arguments, catalog), catalog, ["lehr", "train", *arguments, *catalog.as_arguments()])


def sweep(
    *overrides: Overrides,
    grid: Mapping[str, Any] | None = None,
    config_dirs: Sequence[Path | str] = (),
    config_name: str = "train",
) -> Sweep:
    """Train a run for each setting of a grid or a search, as `lehr train -m` does.

    Calling it again with the same `run_dir` carries the sweep on.

    Args:
        *overrides: as for `train`. Text may hold ranges, such as `"seed=0,1,2"`.
        grid: the values to try for each key, such as `{"seed": range(3)}`.
        config_dirs: folders of your own configs, searched before Lehr's, as with `--config-dir`.
        config_name: the root config's file, as with `--config-name`.

    Returns:
        The finished sweep.

    Raises:
        InputError: if the config is wrong, or names a class that is defined in the calling script or notebook.
        RunError: if any job fails. `lehr.report` still reads the others.
    """
    from lehr.sweeps.training import TrainingSweeper

    show_messages()
    catalog = Catalog(config_dirs, config_name)
    sweeper = TrainingSweeper([*as_arguments(overrides), *as_grid(grid or {})], catalog)
    for key, target in flatten(sweeper.space.config).items():
        if key.endswith("_target_") and str(target).startswith("__main__."):
            raise InputError(
                f"{key}={target}: a sweep's jobs are other processes, which lack this script's or notebook's classes.\n"
                "Move the class into a module, or call lehr.fit in a loop and then lehr.report."
            )
    if faults := sweeper.sweep():
        name, fault = next(iter(faults.items()))
        raise RunError(
            f"{len(faults)} of the sweep's jobs failed. lehr.report({str(sweeper.folder.path)!r}) has the others.\n"
            f"{name}: {fault}"
        )
    return Sweep(sweeper.folder.path, catalog)


def fit(
    model: Any,
    data: Any = None,
    *overrides: Overrides,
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
    """Train and test a model and data that you have made in Python, as a run with its own folder.

    It leaves the model with the best checkpoint's weights. Calling it again with the same `run_dir` resumes the run,
    and a higher `max_epochs` or `max_steps` extends it.

    Args:
        model: any `LightningModule`.
        data: a `LightningDataModule`, or the training loader; `None` if the model has its own loaders.
        *overrides: as for `train`, such as `"schedule@schedules.lr=warmup_cosine"`.
        val_dataloaders: the validation loaders, if `data` is a loader.
        test_dataloaders: the test loaders, if `data` is a loader.
        run_dir: the run's folder; by default a new one under `runs/`.
        seed: decides the order of batches and the draws in training. The starting weights are the model's own.
        monitor: the logged metric that chooses the best checkpoint; by default a `ModelCheckpoint`'s.
        mode: whether that metric's `"min"` or its `"max"` is best.
        callbacks: Lightning's callbacks, which join those of `callbacks=default`.
        logger: an option such as `"tensorboard"`, Lightning's loggers, or `False`; by default W&B.
        **trainer: any arguments of `Trainer`, such as `max_epochs=5`.

    Returns:
        The finished run.
    """
    show_messages()
    named = {"run_dir": run_dir, "seed": seed, "monitor.metric": monitor, "monitor.mode": mode}
    if logger not in (None, True):  # Lightning's loggers take the place of W&B
        named["logger"] = logger if isinstance(logger, str) else "none"
    parts = {"callbacks": callbacks, "logger": () if isinstance(logger, str) else logger}
    given = {
        f"{group}.{type(each).__name__}_{place}": each
        for group, part in parts.items()
        for place, each in enumerate(as_list(part))
    }
    for spelling in ("datamodule", "train_dataloaders"):  # those of `Trainer.fit`
        data = trainer.pop(spelling) if data is None and spelling in trainer else data
    values = [*(f"{key}={value}" for key, value in named.items() if value is not None), *as_arguments(overrides)]
    data, catalog = objects.as_datamodule(model, data, val_dataloaders, test_dataloaders), Catalog()
    return _trained(objects.config_for(model, data, given, trainer, values, catalog), catalog, objects.COMMAND)


def load(path: Path | str, config_dirs: Sequence[Path | str] = ()) -> Run:
    """Open the run in a folder.

    Args:
        path: the run's folder.
        config_dirs: for a model of your own, the config folders that it was trained with. If `fit` made the run,
            import the model's and the data's classes instead.

    Raises:
        InputError: if the folder holds no run.
    """
    folder, catalog = RunFolder.open(path), Catalog(config_dirs)
    if folder.read_record().get("command") == objects.COMMAND:
        catalog.objects = objects.imported_classes(folder.read_config())
    return Run(folder, catalog)


def _trained(config: Config, catalog: Catalog, command: Sequence[str]) -> Run:
    if (outcome := lifecycle.train(config, catalog, command)) is None:  # under torchrun, only rank 0 has a run
        raise SystemExit(0)
    return Run(outcome.folder, catalog)
