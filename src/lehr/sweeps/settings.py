"""A search's settings, from Lehr's `sweep` section or from `hydra.sweeper`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lehr.config.signatures import bind, parameters_of
from lehr.errors import InputError
from lehr.sweeps.dimensions import Dimension
from lehr.sweeps.paths import found
from lehr.values import Config, flatten

Direction = Literal["minimize", "maximize"]


@dataclass(frozen=True)
class SearchSettings:
    """The keys of `hydra.sweeper`; docs/hydra-sweeper.md explains each."""

    sampler: dict[str, Any]
    direction: Direction | list[Direction] | None = None
    n_trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    n_jobs: PositiveInt | None = None
    max_failure_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    pruner: dict[str, Any] | None = None
    storage: str | None = None
    study_name: str | None = None
    params: dict[str, Any] | None = None
    search_space: dict[str, Any] | None = None
    custom_search_space: str | None = None

    @classmethod
    def of(cls, section: Config) -> "SearchSettings":
        values = {key: value for key, value in section.items() if key not in ("_target_", "_recursive_", "_convert_")}
        settings = cls(**bind(parameters_of(cls), values, "hydra.sweeper"))
        if not (settings.n_trials or settings.minutes):
            raise InputError("a search needs a budget: hydra.sweeper.n_trials or hydra.sweeper.minutes.")
        if settings.storage and "://" not in settings.storage:
            raise InputError("hydra.sweeper.storage must be a database's URL, such as sqlite:///study.db, or null.")
        return settings

    @property
    def directions(self) -> list[Direction]:
        return self.direction if isinstance(self.direction, list) else [self.direction or "minimize"]

    @property
    def sampler_name(self) -> str:
        return str(self.sampler.get("_target_")).rpartition(".")[2].removesuffix("Sampler").lower()

    @property
    def ranges(self) -> dict[str, str]:
        """`params`, in Hydra's grammar, by key."""
        return {key: "null" if text is None else str(text) for key, text in flatten(self.params or {}).items()}

    @property
    def distributions(self) -> dict[str, Dimension]:
        return {key: Dimension.of_distribution(key, section) for key, section in (self.search_space or {}).items()}

    def address(self, journal: Path, directories: list[str]) -> str:
        """The study's URL or journal. A path in it is absolute, since a job may change the working directory."""
        scheme, _, path = (self.storage or "").partition(":///")
        if scheme == "sqlite":
            return f"sqlite:///{Path(found(path, directories)).absolute()}"
        return self.storage or str(journal.absolute())


@dataclass(frozen=True)
class SweepSettings:
    """The keys of the config's `sweep` section.

    Args:
        sampler: "grid" runs every combination; "tpe" and "random" search with Optuna.
        trials: how many trials a search runs.
        minutes: a search starts no trial after this long.
        seed: the sampler's seed.
        pruning: whether to end a trial that is worse than the median of finished ones at a validation.
        startup_trials: how many of the first trials are drawn at random, and never pruned.
        params: the keys that vary, each with its values in Hydra's grammar.
        cases: for a grid, whole sets of arguments to compare.
        seeds: a search judges a trial by its mean over this many runs, from the config's seed up.
    """

    sampler: Literal["grid", "tpe", "random"] = "grid"
    trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    pruning: bool = True
    startup_trials: NonNegativeInt = 5
    params: dict[str, Any] = field(default_factory=dict)
    cases: tuple[str, ...] = ()
    seeds: PositiveInt = 1

    def as_search(self) -> SearchSettings:
        startup = {"n_startup_trials": self.startup_trials}
        tpe = {"_target_": "optuna.samplers.TPESampler", "constant_liar": True} | startup
        sampler = tpe if self.sampler == "tpe" else {"_target_": "optuna.samplers.RandomSampler"}
        pruner = {"_target_": "optuna.pruners.MedianPruner"} | startup if self.pruning else None
        return SearchSettings(sampler | {"seed": self.seed}, n_trials=self.trials, minutes=self.minutes, pruner=pruner)
