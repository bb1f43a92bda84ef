"""What a `-m` command asks for: the arguments that all jobs share, the keys that vary, and how they are searched."""

import itertools
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lehr.config import Catalog, Config, compose
from lehr.config.composition import Composition, SweepJob
from lehr.config.hydra_section import is_of_sweeps
from lehr.config.loader import is_project
from lehr.config.overrides import Override
from lehr.config.placeholders import filled
from lehr.config.signatures import bind, parameters_of
from lehr.errors import InputError
from lehr.sweeps.dimensions import Dimension, extreme_jobs
from lehr.sweeps.settings import SearchSettings, SweepSettings
from lehr.values import differences, flatten

__all__ = ["Dimension", "Space", "SweepSettings", "job_config"]

_SEARCHES = ("LehrSweeper", "OptunaSweeper")
_OF_THE_SWEEP = re.compile(r"sweep\.|launcher\b|run_dir$")


@dataclass(frozen=True)
class Space:
    """The jobs that a sweep's arguments describe. `Space.of` makes one.

    Args:
        shared: the arguments that every job gets.
        dimensions: the keys that vary, each with its values.
        settings: the config's `sweep` section.
        first: the config of a job that takes the first value of each range on the command line.
        folds: in a search, the arguments for `data.fold`, all of which every trial runs.
    """

    shared: list[str]
    dimensions: dict[str, Dimension]
    settings: SweepSettings
    first: Composition
    folds: tuple[str, ...] = ()

    @classmethod
    def of(cls, arguments: Sequence[str], catalog: Catalog) -> "Space":
        """Read the KEY=VALUE arguments of `lehr train -m`. Those of `hydra.launcher` are left to `launcher_for`."""
        overrides = {argument: Override.parse(argument) for argument in arguments}
        shared = [
            a for a, each in overrides.items() if each.sweep is None and not each.key.startswith("hydra.launcher.")
        ]
        keeps_plus = is_project(catalog)
        typed = {each.prefix * keeps_plus + each.key: each for each in overrides.values() if each.sweep is not None}
        for override in overrides.values():
            if override.key == "hydra.run.dir" or (override.is_hydras and override.sweep):
                remedy = "set hydra.sweep.dir" if override.key == "hydra.run.dir" else "give it one value"
                raise InputError(f"{override.key}={override.raw} does not suit a sweep: {remedy}.")
        firsts = [f"{key}={_dimension(override, catalog, True).extremes()[0]}" for key, override in typed.items()]
        first = Composition([*shared, *firsts], catalog, SweepJob())
        settings = SweepSettings(**bind(parameters_of(SweepSettings), {"params": {}} | first.section("sweep"), "sweep"))
        space = cls(shared, {}, settings, first)
        dimensions = space._dimensions(typed, {override.key for override in overrides.values()}, catalog)
        for key in [key for key in dimensions if re.fullmatch(r"\+*data(module)?\.fold", key)]:
            if space.search and (space.config.get("data") or {}).get("folds"):  # it must not search for an easy fold
                space = replace(space, folds=tuple(f"{key}={fold}" for fold in _folds(key, dimensions.pop(key))))
        of_jobs = [a for a in shared if not (_OF_THE_SWEEP.match(key := overrides[a].key) and first.has_lehrs(key))]
        return replace(space, shared=of_jobs, dimensions=dimensions)._checked()

    def _dimensions(self, typed: dict[str, Override], given: set[str], catalog: Catalog) -> dict[str, Dimension]:
        """The `typed` ranges, and those in the config files whose keys are not `given` on the command line."""
        search = self.search
        ranges = flatten(self.settings.params) | (search.ranges if search else flatten(self.sweeper["params"] or {}))
        preset = {
            key: Override(key.lstrip("+"), str(text)) for key, text in ranges.items() if key.lstrip("+") not in given
        }
        dimensions = {key: each for key, each in search.distributions.items() if key not in given} if search else {}
        return dimensions | {key: _dimension(each, catalog, bool(search)) for key, each in (preset | typed).items()}

    @cached_property
    def config(self) -> Config:
        return self.first.config()

    @cached_property
    def sweeper(self) -> Config:
        """The config's `hydra.sweeper` section."""
        section = filled(self.first.resolver.value(("hydra", "sweeper")), self.first.catalog, self.first.folder)
        if not section["_target_"].endswith((*_SEARCHES, ".BasicSweeper")):
            raise InputError(f"lehr train cannot resume a sweep of {section['_target_']}. Use hydra/sweeper=lehr.")
        return section

    @property
    def has_hydras_keys(self) -> bool:
        """Whether `hydra.sweeper` sets the search up, in place of `sweep`."""
        return self.sweeper["_target_"].endswith(_SEARCHES)

    @cached_property
    def objective(self) -> str | None:
        """The metric that a search optimises."""
        own = self.config.get("project") or {}
        return own.get("optimized_metric") or self.config["monitor"].get("metric")

    @cached_property
    def search(self) -> SearchSettings | None:
        """The search's settings, or None for a grid."""
        if not self.has_hydras_keys and self.settings.sampler == "grid":
            return None
        search = self._of_hydra() if self.has_hydras_keys else self.settings.as_search()
        monitor = self.config["monitor"]
        if len(search.directions) > 1 or not isinstance(self.objective, str):
            raise InputError("a search needs one metric to judge its trials by. Set monitor.metric and monitor.mode.")
        if self.objective.startswith("test"):
            raise InputError(f"optimized_metric={self.objective} would tune on test data. Choose one of validation.")
        if self.objective != monitor.get("metric"):
            if search.direction is None and not self.has_hydras_keys:
                raise InputError(f"optimized_metric={self.objective} needs hydra/sweeper=lehr and a direction.")
            return search
        if search.direction and not search.directions[0].startswith(monitor["mode"]):
            raise InputError(
                f"hydra.sweeper.direction is {search.directions[0]}, but the best checkpoint has the {monitor['mode']} "
                f"of {self.objective}."
            )
        return replace(search, direction="maximize" if monitor["mode"] == "max" else "minimize")

    def _of_hydra(self) -> SearchSettings:
        """The settings in `hydra.sweeper`, on top of which `sweep` may still set the budget and the pruning."""
        search, typed = SearchSettings.of(self.sweeper), [override.key for override in self.first.overrides]
        for key in {"sweep.sampler", "sweep.seed", "sweep.startup_trials"}.intersection(typed):
            raise InputError(f"{key} would do nothing beside hydra/sweeper. Set the keys of hydra.sweeper.sampler.")
        budgets = [key for key in typed if key in ("sweep.trials", "hydra.sweeper.n_trials")]
        if self.settings.trials and budgets[-1:] != ["hydra.sweeper.n_trials"]:
            search = replace(search, n_trials=self.settings.trials)
        prunes = self.first.section("sweep").get("pruning", self.pruning_callback is not None)
        return replace(
            search, minutes=self.settings.minutes or search.minutes, pruner=search.pruner if prunes else None
        )

    @property
    def pruning_callback(self) -> Config | None:
        sections = (each for each in (self.config.get("callbacks") or {}).values() if isinstance(each, dict))
        return next((each for each in sections if re.fullmatch(r"lehr\..*\.Pruning", str(each.get("_target_")))), None)

    def _checked(self) -> "Space":
        settings = self.settings
        if self.search and not ((self.search.n_trials or self.search.minutes) and not settings.cases):
            raise InputError("a search needs a key that varies, sweep.trials or sweep.minutes, and no sweep.cases.")
        if not self.search and (settings.trials or settings.minutes):
            raise InputError("a grid runs all its jobs, so a budget would do nothing. Add sweep.sampler=tpe or random.")
        if settings.seeds > 1 and not self.search:
            raise InputError(f"sweep.seeds is for a search. In a grid, add 'seed=range({settings.seeds})'.")
        if settings.seeds > 1 and "seed" in self.dimensions:
            raise InputError("sweep.seeds chooses each trial's seeds, so seed cannot vary too. Give it one value.")
        for key, dimension in self.dimensions.items():
            if not self.search and dimension.choices is None:
                raise InputError(f"{key}: a grid cannot hold an interval. List its values, or add sweep.sampler=tpe.")
        return self

    def grid(self) -> list[list[str]]:
        """Each job's own arguments. The last key varies fastest."""
        columns = [[f"{key}={choice}" for choice in dimension.extremes()] for key, dimension in self.dimensions.items()]
        return [
            [*shlex.split(case), *row] for case in self.settings.cases or [""] for row in itertools.product(*columns)
        ]

    @cached_property
    def replicates(self) -> list[list[str]]:
        """For each run of a trial, the arguments that set it apart from the others."""
        count, first = self.settings.seeds, self.config.get("seed") or 0
        if count > 1 and type(first) is not int:
            raise InputError(f"seed={first}: it must be a whole number.")
        seeds = [f"seed={first + place}" for place in range(count)] if count > 1 else []
        columns = filter(None, (seeds, self.folds))
        return list(map(list, itertools.product(*columns)))

    def samples_to_check(self) -> list[list[str]]:
        """The own arguments of the jobs that are checked before any starts.

        These are all of a grid's. For a search, they put each key at each of its choices or ends, and cover each run
        of one trial.
        """
        if not self.search:
            return self.grid()
        (first, *others), (head, *rest) = extreme_jobs(self.dimensions), self.replicates
        return [[*first, *head], *([*first, *each] for each in rest), *([*each, *head] for each in others)]

    def alone(self, arguments: Sequence[str]) -> list[str]:
        """The arguments without Hydra's keys for sweeps, so that they make a single run.

        A project's choice of a sweeper stays, since one of its files may set that sweeper's keys.
        """
        overrides = {argument: Override.parse(argument) for argument in arguments}
        kept = [a for a, each in overrides.items() if each.key == "hydra/sweeper" and self.first.is_project]
        mode = ["hydra.mode=RUN"] * bool(kept or self.first.composed.hydra["mode"] == "MULTIRUN")
        return [
            a for a, each in overrides.items() if a in kept or not (is_of_sweeps(each) or each.key == "hydra.mode")
        ] + mode


def job_config(arguments: Sequence[str], catalog: Catalog, job: SweepJob | None = None) -> Config:
    """Compose one job's config, which has no `sweep` or `launcher` section."""
    return {key: value for key, value in compose(arguments, catalog, job).items() if key not in ("sweep", "launcher")}


def without_sweep(arguments: Sequence[str], catalog: Catalog) -> list[str]:
    """A job's arguments as those of a single run: `sweep=NAME` gives way to the choices and values that it made."""
    own = [argument for argument in arguments if Override.parse(argument).key != "sweep"]
    if len(own) == len(arguments) or is_project(catalog):
        return list(arguments)
    wanted = Composition(arguments, catalog).composed.choices
    chosen = [f"model={wanted['model']}"]
    for groups in (("experiment",), ("data", "optimizer", "schedule", "trainer", "callbacks", "logger", "debug")):
        have = Composition([*chosen, *own], catalog).composed.choices
        keys = (key for key in have | wanted if key.partition("@")[0] in groups and have.get(key) != wanted.get(key))
        chosen += [f"{key}={wanted.get(key) or 'null'}" for key in keys]
    config, values = compose(arguments, catalog), list[str]()
    # Schedules come last and only where they still differ, since most of their keys follow another.
    for later in (["schedules"], []):
        ignored = ["sweep", "launcher", "run_dir", "hydra", "project", *later]
        changed = differences(compose([*chosen, *values, *own], catalog), config, ignored)
        values += [f"{key}={json.dumps(new)}" for key, (_, new) in changed.items()]
    return [*(choice for choice in chosen if choice not in own), *values, *own]


def _folds(key: str, dimension: Dimension) -> Sequence[str | int]:
    if not (dimension.choices or dimension.step):
        raise InputError(f"{key}: an interval holds no folds. List them, as in '{key}=range(5)'.")
    return dimension.choices or dimension.integers()


def _dimension(override: Override, catalog: Catalog, is_search: bool) -> Dimension:
    if (parsed := override.sweep) is None:
        return Dimension([override.raw])
    return Dimension.of(parsed, f"{override.key}={override.raw}", catalog.options(override.group), is_search)
