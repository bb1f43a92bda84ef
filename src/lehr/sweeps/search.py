"""An Optuna study that hands out trials as arguments, and takes up again those that a stop left half done."""

import math
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import optuna
import yaml
from hydra.utils import instantiate
from optuna.trial import TrialState

from lehr import credentials
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.storage.folder import RunFolder
from lehr.storage.study import Trial, open_storage, trial_id
from lehr.sweeps.dimensions import Dimension
from lehr.sweeps.folder import SweepFolder
from lehr.sweeps.jobs import Outcome
from lehr.sweeps.settings import SearchSettings
from lehr.values import Config

_ONE_SEQUENCE = ("grid", "qmc", "bruteforce")
"""Samplers whose seed orders all trials at once."""


class Search:
    """Draws trials within a budget, and tells the study their outcomes. Call `open` before `trials`."""

    study: optuna.Study

    def __init__(
        self, settings: SearchSettings, dimensions: dict[str, Dimension], config: Any = None, as_typed: bool = False
    ) -> None:
        """`config` is for a `custom_search_space`. With `as_typed`, as under `sweep=`, the study holds choices as
        text, and a drawn number is given to its job with four digits."""
        self.settings, self.dimensions, self.config, self.as_typed = settings, dimensions, config, as_typed
        if not (dimensions or settings.custom_search_space):
            raise InputError(
                "a search needs a key that varies, as in 'lr=interval(0.001,0.1)' or hydra.sweeper.params."
            )
        self.budget = settings.n_trials or math.inf
        if settings.sampler_name == "grid":
            self.budget = min(self.budget, math.prod(map(len, self._grid().values())))
        self._sampler(0)
        self.pruner = _instantiated(settings.pruner, "pruner") if settings.pruner else None
        self.extend = _function(settings.custom_search_space) if settings.custom_search_space else None

    def description(self) -> str:
        budgets = {"trials": self.budget, "minutes": self.settings.minutes or math.inf}
        limits = " or ".join(f"{n:g} {unit}" for unit, n in budgets.items() if n < math.inf)
        return f"A search by {self.settings.sampler_name} for {limits}"

    def open(self, folder: SweepFolder, name: str, seconds: float, directories: list[str]) -> None:
        """Make or load the study. `seconds` of the budget are spent already."""
        self.folder, self.began = folder, time.monotonic() - seconds
        self.address = credentials.hidden(self.settings.address(folder.study_path, directories))
        self.storage, wanted = open_storage(self.address), self.settings.directions
        self.study = optuna.create_study(study_name=name, storage=self.storage, directions=wanted, load_if_exists=True)
        if (theirs := [direction.name.lower() for direction in self.study.directions]) != wanted:
            raise InputError(f"the study {name} was made to {' and '.join(theirs)}. Choose another, or that direction.")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def trials(self) -> Iterator[tuple[Trial, list[str]]]:
        try:
            yield from self._trials()
        except ImportError as error:
            raise InputError(f"this sampler needs {error.name}: pip install {error.name}") from error
        except ValueError as error:
            raise InputError(f"the study {self.study.study_name} was made with other ranges: {error}") from error

    def _trials(self) -> Iterator[tuple[Trial, list[str]]]:
        half_done = [trial.number for trial in self.study.trials if self._is_left_to_us(trial)]
        while half_done or self._has_budget():
            is_resumed = bool(half_done)
            self.study.sampler = self._sampler(
                half_done[0] if is_resumed else len(self.study.get_trials(deepcopy=False))
            )
            if is_resumed:
                trial = optuna.Trial(self.study, trial_id(self.study, self.storage, half_done.pop(0)))
            else:
                trial = self.study.ask()
            if self.settings.storage:
                trial.set_user_attr("sweep", str(self.folder.path.absolute()))
            yield (
                Trial(self.address, self.study.study_name, trial.number, self.pruner, is_resumed),
                self._suggest(trial),
            )

    def tell(self, number: int, outcome: Outcome) -> None:
        state = TrialState.PRUNED if outcome.status == "pruned" else TrialState.FAIL
        try:
            self.study.tell(number, outcome.values or None, TrialState.COMPLETE if outcome.values else state)
        except RuntimeError as error:
            if "Study.stop" not in str(error):  # a sampler says so when it has tried everything
                raise
            self.budget = 0

    def count(self, *states: TrialState) -> int:
        return len(self.study.get_trials(deepcopy=False, states=states or None))

    @property
    def failures(self) -> int:
        return self.count(TrialState.FAIL)

    def write_results(self) -> list[optuna.trial.FrozenTrial]:
        """Write the file that hydra-optuna-sweeper does, and return the best trial, or the Pareto front."""
        if not self.count(TrialState.COMPLETE):
            return []
        best = self.study.best_trials if len(self.study.directions) > 1 else [self.study.best_trial]
        found = [{"params": self._as_run(trial.params), "values": trial.values} for trial in best]
        single = {"best_params": found[0]["params"], "best_value": best[0].values[0]}
        results = {"name": "optuna"} | ({"solutions": found} if len(self.study.directions) > 1 else single)
        write_output(self.folder.results_path, yaml.safe_dump(results, sort_keys=False, allow_unicode=True))
        return best

    def arguments(self, params: dict[str, Any]) -> list[str]:
        def text(key: str, value: Any) -> str:
            dimension = self.dimensions.get(key, Dimension())
            if dimension.choices:
                return list(dict.fromkeys(dimension.choices))[self._choices(dimension).index(value)]
            if self.as_typed and not dimension.step:
                return str(min(max(float(f"{value:.4g}"), dimension.low), dimension.high))
            return "null" if value is None else str(value)

        return [f"{key}={text(key, value)}" for key, value in params.items()]

    def _as_run(self, params: dict[str, Any]) -> dict[str, Any]:
        """The values that the trial's job was given, which `as_typed` rounds."""
        pairs = (argument.split("=", 1) for argument in self.arguments(params))
        return {key: Override("key", text).parsed_value for key, text in pairs} if self.as_typed else params

    def _is_left_to_us(self, trial: optuna.trial.FrozenTrial) -> bool:
        """In a database that several sweeps share, a running trial may be another's, which still holds its folder."""
        if trial.state != TrialState.RUNNING or not self.settings.storage:
            return trial.state == TrialState.RUNNING
        owner = Path(trial.user_attrs.get("sweep", ""))
        is_ours = owner == self.folder.path.absolute()
        return is_ours or (SweepFolder(owner).record_path.is_file() and not RunFolder(owner).is_in_use())

    def _has_budget(self) -> bool:
        begun = self.count() - self.count(TrialState.WAITING)
        return begun < self.budget and self.seconds < 60 * (self.settings.minutes or math.inf)

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        """It is seeded by the trial's number, so a search that was resumed draws what an unbroken one does."""
        section, name = dict(self.settings.sampler), self.settings.sampler_name
        if section.get("seed") is not None and name not in _ONE_SEQUENCE:
            section["seed"] = (section["seed"] * 1_000_003 + number) % 2**32
        return _instantiated(section | ({"search_space": self._grid()} if name == "grid" else {}), "sampler")

    def _grid(self) -> dict[str, list[Any]]:
        for key, dimension in self.dimensions.items():
            if not (dimension.choices or dimension.step):
                raise InputError(f"{key}: a grid cannot hold an interval. List its values, or choose another sampler.")
        return {key: self._choices(each) or list(each.integers()) for key, each in self.dimensions.items()}

    def _choices(self, dimension: Dimension) -> list[Any]:
        """The distinct choices as the study holds them. Optuna stores no list or mapping, so those stay text."""
        values = {text: Override("key", text).parsed_value for text in dimension.choices or ()}
        return [text if self.as_typed or isinstance(value, list | dict) else value for text, value in values.items()]

    def _suggest(self, trial: optuna.Trial) -> list[str]:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            for key, each in self.dimensions.items():
                if each.choices:
                    trial.suggest_categorical(key, self._choices(each))
                elif each.step:
                    trial.suggest_int(key, int(each.low), int(each.high), step=each.step, log=each.is_log)
                else:
                    trial.suggest_float(key, each.low, each.high, log=each.is_log)
            if self.extend:
                self.extend(self.config, trial)
        return self.arguments({key: trial.params[key] for key in (*self.dimensions, *trial.params)})


def _instantiated(section: Config, key: str) -> Any:
    """The sampler or the pruner of this section. A key that is null takes Optuna's default."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of arguments that are experimental, or old
            given = {name: value for name, value in section.items() if value is not None and name != "_partial_"}
            return instantiate(given, _convert_="all")
    except Exception as error:
        raise InputError(f"hydra.sweeper.{key}: {str(error.__cause__ or error).splitlines()[0]}") from None


def _function(name: str) -> Callable[[Any, optuna.Trial], None]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"hydra.sweeper.custom_search_space: cannot import {name}: {error}.") from error
