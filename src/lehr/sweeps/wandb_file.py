"""A sweep as the file that `wandb sweep` takes."""

from typing import Any

import yaml

from lehr.config import Catalog
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.sweeps.dimensions import Dimension
from lehr.sweeps.space import Space

_METHODS = {"grid": "grid", "random": "random"}


def wandb_sweep_file(space: Space, catalog: Catalog) -> str:
    if space.settings.cases:
        raise InputError("a W&B sweep varies each key by itself, so it cannot hold sweep.cases.")
    if space.settings.seeds > 1 or space.folds:
        raise InputError("a W&B sweep judges each run alone, so it cannot take a mean over sweep.seeds or data.fold.")
    monitor, search = space.config["monitor"], space.search
    metric = space.objective or monitor["metric"]
    direction = search.directions[0] if search else f"{monitor['mode']}imize"
    definition: dict[str, Any] = {
        "name": space.config["name"],
        "project": (space.config.get("logger") or {}).get("project") or "lehr",
        "program": "lehr",
        "method": _METHODS.get(search.sampler_name, "bayes") if search else "grid",
        "metric": {"name": metric, "goal": direction},
        "parameters": {key: _parameter(key, dimension) for key, dimension in space.dimensions.items()},
        "command": [
            "${env}",
            "${program}",
            "train",
            *catalog.as_arguments(),
            *space.alone(space.shared),
            "${args_no_hyphens}",
        ],
    }
    if search and search.n_trials:
        definition["run_cap"] = search.n_trials
    if search and search.pruner:
        definition["early_terminate"] = {"type": "hyperband", "min_iter": 2}
    return yaml.safe_dump(definition, sort_keys=False, allow_unicode=True)


def _parameter(key: str, dimension: Dimension) -> dict[str, Any]:
    if dimension.choices:
        return {"values": [Override(key, choice).value for choice in dimension.choices]}
    if (dimension.step or 1) > 1:
        return {"values": list(dimension.integers())}
    kinds = ("int_uniform", "q_log_uniform_values") if dimension.step else ("uniform", "log_uniform_values")
    return {"distribution": kinds[dimension.is_log], "min": dimension.low, "max": dimension.high}
