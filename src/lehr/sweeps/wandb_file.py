"""A sweep as the file that `wandb sweep` takes."""

from typing import Any

import yaml

from lehr.config import Catalog
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.sweeps.space import Dimension, Space

_METHODS = {"grid": "grid", "random": "random", "tpe": "bayes"}


def wandb_sweep_file(space: Space, catalog: Catalog) -> str:
    if space.settings.cases:
        raise InputError("a W&B sweep varies each key by itself, so it cannot hold sweep.cases.")
    monitor, settings = space.config["monitor"], space.settings
    definition: dict[str, Any] = {
        "name": space.config["name"],
        "project": space.config["logger"].get("project") or "lehr",
        "program": "lehr",
        "method": _METHODS[settings.sampler],
        "metric": {"name": monitor["metric"], "goal": "maximize" if monitor["mode"] == "max" else "minimize"},
        "parameters": {key: _parameter(key, dimension) for key, dimension in space.dimensions.items()},
        "command": ["${env}", "${program}", "train", *catalog.as_arguments(), *space.shared, "${args_no_hyphens}"],
    }
    if settings.trials:
        definition["run_cap"] = settings.trials
    if settings.pruning and settings.sampler != "grid":
        definition["early_terminate"] = {"type": "hyperband", "min_iter": 2}
    return yaml.safe_dump(definition, sort_keys=False, allow_unicode=True)


def _parameter(key: str, dimension: Dimension) -> dict[str, Any]:
    if dimension.choices:
        return {"values": [Override(key, choice).value for choice in dimension.choices]}
    if (dimension.step or 1) > 1:
        return {"values": list(range(int(dimension.low), int(dimension.high) + 1, dimension.step or 1))}
    kinds = ("int_uniform", "q_log_uniform_values") if dimension.step else ("uniform", "log_uniform_values")
    return {"distribution": kinds[dimension.is_log], "min": dimension.low, "max": dimension.high}
