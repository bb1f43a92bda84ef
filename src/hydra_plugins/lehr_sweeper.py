"""`hydra/sweeper=lehr`. Every Hydra application imports this file as it starts, so it imports Lehr only to sweep."""

import sys
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.plugins.sweeper import Sweeper
from omegaconf import OmegaConf, flag_override

_TARGET = f"{__name__}.LehrSweeper"
_SAMPLERS = {
    "tpe": ("TPESampler", "n_startup_trials n_ei_candidates multivariate constant_liar"),
    "random": ("RandomSampler", ""),
    "grid": ("GridSampler", ""),
    "cmaes": ("CmaEsSampler", "x0 sigma0"),
    "nsgaii": ("NSGAIISampler", "population_size mutation_prob crossover_prob swapping_prob"),
}


class LehrSweeper(Sweeper):
    """An Optuna search for any Hydra application, which can be resumed and outlasts a trial that dies."""

    def __init__(self, **_: Any) -> None:
        """Hydra passes the settings here, but `sweep` reads them from the config."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.application = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from lehr.credentials import hidden
        from lehr.errors import Interrupted, LehrError
        from lehr.sweeps.application import sweep

        section: Any = OmegaConf.to_container(self.application[2].hydra.sweeper, resolve=True, enum_to_str=True)
        try:
            sweep(section, arguments, *self.application)
        except LehrError as error:
            print(hidden(str(error) if isinstance(error, Interrupted) else f"error: {error}"), file=sys.stderr)
            sys.exit(error.exit_code)


class InOptunasPlace:
    """A Hydra callback. Search files often repeat the Optuna plugin's `_target_`, which would undo the choice."""

    def on_multirun_start(self, config: Any, **_: Any) -> None:
        if config.hydra.sweeper._target_.startswith("hydra_plugins.hydra_optuna_sweeper."):
            with flag_override(config.hydra, "readonly", False):
                config.hydra.sweeper._target_ = _TARGET

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda **_: None


def _register() -> None:
    store = ConfigStore.instance()
    unset = "direction minutes n_jobs max_failure_rate storage study_name params search_space custom_search_space"
    sweeper = {
        "defaults": [{"sampler": "tpe"}, "/hydra/callbacks/lehr_sweeper", "_self_"],
        "_target_": _TARGET,
        "_recursive_": False,
        "n_trials": 20,
        "pruner": {"_target_": "optuna.pruners.MedianPruner", "n_startup_trials": None, "n_warmup_steps": None},
    }
    store.store("lehr", sweeper | dict.fromkeys(unset.split()), "hydra/sweeper", provider="lehr")
    callback = {"_target_": f"{__name__}.InOptunasPlace"}
    store.store("lehr_sweeper", callback, "hydra/callbacks", "hydra.callbacks.lehr_sweeper", provider="lehr")
    for name, (cls, keys) in _SAMPLERS.items():
        # Optuna's plugin keeps its own.
        if store.get_type(f"hydra/sweeper/sampler/{name}.yaml") == ObjectType.NOT_FOUND:
            node = {"_target_": f"optuna.samplers.{cls}"} | dict.fromkeys(["seed", *keys.split()])
            store.store(name, node, "hydra/sweeper/sampler", provider="lehr")


_register()
