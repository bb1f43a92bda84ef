"""A stored config with further overrides, for `resume`, `eval` and `average`."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from lehr.config.catalog import Catalog
from lehr.config.composition import with_values
from lehr.config.loader import Loader
from lehr.config.overrides import Override
from lehr.config.presets import hardware, sorted_out
from lehr.config.resolving import scheduled_key
from lehr.errors import InputError
from lehr.values import Config, escaped, flatten

_KEYS_OF_A_SOURCE = ("_target_", "name", "path")


def amend(stored: Config, arguments: Sequence[str], catalog: Catalog) -> Config:
    """Apply further overrides to a stored config, and resolve it again.

    Another `data=` option keeps the run's batch sizes and lengths.

    Args:
        stored: a run's config.
        arguments: `KEY=VALUE` arguments. Of the groups, they may choose only data, logger, trainer and schedules.
        catalog: the folders that hold those options.
    """
    choices, values = sorted_out(list(map(Override.parse, arguments)), catalog)
    config = escaped(stored)
    for choice in choices:
        if choice.group == "schedule":
            name = choice.key.rpartition(".")[2]
            config["schedules"][name] = Loader(catalog).option("schedule", choice.value) if choice.value else None
            continue
        if choice.key not in ("data", "logger", "trainer"):
            raise InputError(f"{choice.key}= cannot be chosen anew for a stored run.")
        old = config.get(choice.key) or {}
        option = Loader(catalog).option(choice.key, choice.value) if choice.value is not None else {}
        if choice.key == "trainer":
            config["trainer"] = old | hardware(option)
        else:
            config[choice.key] = option | {key: old[key] for key in option.keys() & old.keys() - {*_KEYS_OF_A_SOURCE}}
    flat, given = flatten(config), {override.key for override in values}
    for name, schedule in (config.get("schedules") or {}).items():
        if (key := scheduled_key(name, flat)) in given and isinstance(schedule, dict) and "${" not in str(schedule):
            config["schedules"] = config["schedules"] | {name: _following_its_base(name, key, config, catalog)}
    # A project's files and the new values may refer to its own keys, such as `paths`.
    own = {key: value for key, value in (stored.get("project") or {}).items() if key not in config}
    amended = with_values(OmegaConf.create(config | escaped(own)), values, catalog)
    for key in given:
        if key.partition(".")[0] in own:
            raise InputError(f"{key} would do nothing: the run has its values already. Set the key that took it.")
    return {key: value for key, value in amended.items() if key not in own}


def _following_its_base(name: str, key: str, stored: Config, catalog: Catalog) -> Config:
    """A stored schedule, with `${base:}` again wherever its file has that and the run had left it so."""
    schedule = stored["schedules"][name]
    options = (
        option for option, target in catalog.targets_in("schedule").items() if target == schedule.get("_target_")
    )
    declared = next((Loader(catalog).option("schedule", option) for option in options), {})
    heights = {field: value for field, value in declared.items() if "${base:" in str(value)}
    then = with_values(OmegaConf.create(stored | {"schedules": {name: heights}}), [], catalog)["schedules"][name]
    if not (following := {field: heights[field] for field in heights if then[field] == schedule.get(field)}):
        raise InputError(f"{key} would do nothing: schedules.{name} replaces it. Change the schedule's own keys.")
    return schedule | following
