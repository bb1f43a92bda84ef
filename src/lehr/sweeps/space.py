"""What a `-m` command asks for: the arguments that all jobs share, and the keys that vary."""

import itertools
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hydra.core.override_parser.types import Glob, IntervalSweep, RangeSweep
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from lehr.config import Catalog, Config, compose
from lehr.config.composition import compose_choices
from lehr.config.overrides import Override
from lehr.config.signatures import bind, parameters_of
from lehr.errors import InputError
from lehr.values import differences, flatten

_HYDRA_SPELLINGS = {
    "hydra.sweep.dir=": "run_dir=",
    "hydra/launcher=submitit_slurm": "launcher=slurm",
    "hydra/launcher=joblib": "launcher=local",
    "hydra/launcher=basic": "launcher=local",
    "hydra/launcher=": "launcher=",
    "hydra.launcher.": "launcher.",
}


@dataclass(frozen=True)
class SweepSettings:
    """The config's `sweep`; experiments/sweep/_search.yaml explains each key."""

    sampler: Literal["grid", "tpe", "random"] = "grid"
    trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    pruning: bool = True
    startup_trials: NonNegativeInt = 5
    params: dict[str, Any] = field(default_factory=dict)
    cases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dimension:
    """One key's values: `choices` as they are typed, or numbers from `low` to `high`, both included."""

    choices: list[str] | None = None
    low: float = 0
    high: float = 0
    is_log: bool = False
    step: int | None = None
    """For integers."""

    def extremes(self) -> list[str]:
        return self.choices or [repr(int(end) if self.step else end) for end in (self.low, self.high)]


@dataclass(frozen=True)
class Space:
    shared: list[str]
    dimensions: dict[str, Dimension]
    settings: SweepSettings
    launcher: Config
    config: Config
    """Of the first job."""

    @classmethod
    def of(cls, arguments: Sequence[str], catalog: Catalog) -> "Space":
        arguments = [_respelled(argument) for argument in arguments]
        overrides = {argument: Override.parse(argument) for argument in arguments}
        shared = [argument for argument, override in overrides.items() if override.sweep is None]
        typed = {override.key: override for override in overrides.values() if override.sweep is not None}
        firsts = [f"{key}={_dimension(override, catalog, True).extremes()[0]}" for key, override in typed.items()]
        config = compose(["launcher=local", *shared, *firsts], catalog)
        settings = SweepSettings(
            **bind(parameters_of(SweepSettings), {"params": {}} | config.get("sweep", {}), "sweep")
        )
        fixed = {overrides[argument].key for argument in shared}
        preset = {key: Override(key, str(text)) for key, text in flatten(settings.params).items() if key not in fixed}
        is_search = settings.sampler != "grid"
        dimensions = {key: _dimension(override, catalog, is_search) for key, override in (preset | typed).items()}
        if is_search and not (dimensions and (settings.trials or settings.minutes) and not settings.cases):
            raise InputError("a search needs a key that varies, sweep.trials or sweep.minutes, and no sweep.cases.")
        if is_search and not config["monitor"].get("metric"):
            raise InputError("a search needs a metric to judge its trials by. Set monitor.metric and monitor.mode.")
        if not is_search and (settings.trials or settings.minutes):
            raise InputError("a grid runs all its jobs, so a budget would do nothing. Add sweep.sampler=tpe or random.")
        for key, dimension in dimensions.items():
            if not is_search and dimension.choices is None:
                raise InputError(f"{key}: a grid cannot hold an interval. List its values, or add sweep.sampler=tpe.")
        own = [
            argument for argument in shared if not overrides[argument].key.startswith(("sweep.", "launcher", "run_dir"))
        ]
        return cls(own, dimensions, settings, config["launcher"], config)

    def grid(self) -> list[list[str]]:
        """Each job's own arguments. The last key varies fastest."""
        columns = [[f"{key}={choice}" for choice in dimension.extremes()] for key, dimension in self.dimensions.items()]
        return [
            [*shlex.split(case), *row] for case in self.settings.cases or [""] for row in itertools.product(*columns)
        ]

    def samples_to_check(self) -> list[list[str]]:
        """All of a grid; for a search, each key at each of its choices or ends."""
        if self.settings.sampler == "grid":
            return self.grid()
        first = {key: dimension.extremes()[0] for key, dimension in self.dimensions.items()}
        rows = (first | {key: value} for key, dimension in self.dimensions.items() for value in dimension.extremes())
        return [list(row) for row in dict.fromkeys(tuple(f"{k}={v}" for k, v in row.items()) for row in rows)]


def job_config(arguments: Sequence[str], catalog: Catalog) -> Config:
    return {key: value for key, value in compose(arguments, catalog).items() if key not in ("sweep", "launcher")}


def without_sweep(arguments: Sequence[str], catalog: Catalog) -> list[str]:
    """A job's arguments as those of a single run: `sweep=NAME` gives way to the choices and values that it made."""
    own = [argument for argument in arguments if Override.parse(argument).key != "sweep"]
    if len(own) == len(arguments):
        return own
    wanted = compose_choices(arguments, catalog)[0].choices
    chosen = [f"model={wanted['model']}"]
    for groups in (("experiment",), ("data", "optimizer", "schedule", "trainer", "callbacks", "logger", "debug")):
        have = compose_choices([*chosen, *own], catalog)[0].choices
        keys = (key for key in have | wanted if key.partition("@")[0] in groups and have.get(key) != wanted.get(key))
        chosen += [f"{key}={wanted.get(key) or 'null'}" for key in keys]
    config, values = compose(arguments, catalog), list[str]()
    # Schedules come last and only where they still differ, since most of their keys follow another.
    for later in (["schedules"], []):
        changed = differences(compose([*chosen, *values, *own], catalog), config, ["sweep", "launcher", *later])
        values += [f"{key}={json.dumps(new)}" for key, (_, new) in changed.items()]
    return [*(choice for choice in chosen if choice not in own), *values, *own]


def _respelled(argument: str) -> str:
    known = next((start for start in _HYDRA_SPELLINGS if argument.lstrip("+").startswith(start)), None)
    return _HYDRA_SPELLINGS[known] + argument.lstrip("+").removeprefix(known) if known else argument


def _dimension(override: Override, catalog: Catalog, is_search: bool) -> Dimension:
    if (parsed := override.sweep) is None:
        return Dimension([override.raw])
    sweep = parsed.value()
    if isinstance(sweep, Glob):
        dimension = Dimension(sweep.filter(catalog.options(override.group)))
    elif isinstance(sweep, IntervalSweep):
        is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
        dimension = Dimension(None, sweep.start or 0, sweep.end or 0, "log" in sweep.tags, 1 if is_whole else None)
    elif isinstance(sweep, RangeSweep) and is_search and isinstance(numbers := sweep.range(), range) and numbers:
        dimension = Dimension(None, min(numbers), max(numbers), "log" in sweep.tags, abs(numbers.step))
    else:
        dimension = Dimension(list(parsed.sweep_string_iterator()))
    if dimension.choices == [] or dimension.low > dimension.high:
        raise InputError(f"{override.key}={override.raw} holds no value.")
    if dimension.is_log and (dimension.low <= 0 or (dimension.step or 1) > 1):
        raise InputError(f"{override.key}={override.raw}: a log range must lie above 0, and has no step.")
    return dimension
