"""The config of a command. The command line beats `experiment=`, which beats the model's file."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf

from lehr.config.catalog import Catalog
from lehr.config.loader import Composed, Loader, explaining_errors
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.values import Config, flatten, spelled

_OPTIONAL_GROUPS = ("experiment", "sweep", "debug", "schedule", "callbacks")
_SWAPPABLE_GROUPS = ("data", "optimizer", "schedule", "logger")
_KEYS_OF_A_SOURCE = ("_target_", "name", "path")


def scheduled_key(name: str, callbacks: Iterable[Any] | None) -> str:
    """The key of the number that `schedules.NAME` governs, given the names of the config's callbacks."""
    for callback in callbacks or ():
        if name.startswith(f"{callback}_"):
            return f"callbacks.{callback}.{name.removeprefix(f'{callback}_')}"
    return "optimizer.lr" if name == "lr" else f"model.{name}"


def _base(factor: float = 1, *, _parent_: DictConfig) -> object:
    """`${base:}` in a schedule is the number that it governs, and `${base:0.1}` a tenth of that."""
    key = scheduled_key(str(_parent_._key()), OmegaConf.select(_parent_, "...callbacks"))  # ... is beside `schedules`
    value = OmegaConf.select(_parent_, f"...{key}")
    return float(f"{value * factor:.15g}") if factor != 1 and isinstance(value, int | float) else value


OmegaConf.register_new_resolver("base", _base, replace=True)


def compose(arguments: Sequence[str], catalog: Catalog) -> Config:
    """The resolved config of `lehr train ARGUMENTS`. Its keys and values are checked later, by `lehr.training.plan`."""
    choices, values = _sorted_out(arguments, catalog)
    config = _compose_choices(choices, Loader(catalog)).config
    resolved = _with_values(config, values, catalog)
    for name, schedule in config.schedules.items() if isinstance(config.schedules, DictConfig) else ():
        key = scheduled_key(str(name), config.get("callbacks"))
        follows_key = schedule is None or any(mark in str(schedule) for mark in ("${base:", f"${{{key}}}"))
        if not follows_key and any(override.key == key for override in values):
            raise InputError(
                f"{key} would do nothing: schedules.{name!s} replaces it.\n"
                f"Change the schedule's own keys, or add schedule@schedules.{name!s}=constant."
            )
    for override in values:
        if override.key.startswith("first_stage.") and OmegaConf.select(config, "model.first_stage"):
            raise InputError(f"{override.key} would do nothing: model.first_stage names a run that is trained already.")
    return resolved


def as_preset(arguments: Sequence[str], catalog: Catalog) -> str:
    """The text of a file for `experiment=` that composes to the same run, whatever the defaults later become."""
    choices, values = _sorted_out(arguments, catalog)
    loader = Loader(catalog)
    composed = _compose_choices(choices, loader)
    _with_values(composed.config, values, catalog)
    base = loader.load([f"model={composed.choices['model']}"])
    defaults = [
        {f"{'override ' * (key in base.choices)}/{key}": option}
        for key, option in sorted(composed.choices.items(), key=lambda item: item[0] in base.choices)
        if key.partition("@")[0] in ("model", "data", "optimizer", "schedule") and option
    ]
    body = cast(Config, OmegaConf.to_container(composed.config))
    body["schedules"] = dict.fromkeys(base.config.schedules) | body["schedules"]
    body = {key: value for key, value in body.items() if key not in ("run_dir", "logger", "sweep", "launcher")}
    return "# @package _global_\n" + yaml.safe_dump({"defaults": defaults} | body, sort_keys=False, allow_unicode=True)


def amend(stored: Config, arguments: Sequence[str], catalog: Catalog) -> Config:
    """A run's stored config with further overrides. Another data option keeps the run's batch sizes and lengths."""
    choices, values = _sorted_out(arguments, catalog)
    config = dict(stored)
    for choice in choices:
        if choice.key not in ("data", "logger", "trainer"):
            raise InputError(f"{choice.key}= cannot be chosen anew for a stored run.")
        option, old = Loader(catalog).option(choice.key, choice.value), config.get(choice.key) or {}
        if choice.key == "trainer":
            config["trainer"] = old | _hardware(option)
        else:
            config[choice.key] = option | {key: old[key] for key in option.keys() & old.keys() - {*_KEYS_OF_A_SOURCE}}
    return _with_values(OmegaConf.create(config), values, catalog)


def _sorted_out(arguments: Sequence[str], catalog: Catalog) -> tuple[list[Override], list[Override]]:
    """The choices of an option from a group, and the plain values."""
    choices: dict[str, Override] = {}
    values = []
    for override in map(Override.parse, arguments):
        if override.key.partition(".")[0] == "hydra" or override.key.startswith("hydra/"):
            raise InputError(f"{override.key}: Hydra's own settings do not apply here. To place a run, set run_dir.")
        if override.group in catalog.groups:
            _check_choice(override, catalog)
            choices[override.key] = override
        elif "@" in override.key:
            raise InputError(f"{override.key}: only schedules are chosen with @, as in schedule@schedules.lr=linear.")
        else:
            values.append(override)
    return list(choices.values()), values


def _check_choice(choice: Override, catalog: Catalog) -> None:
    if (choice.group == "schedule") != choice.key.startswith("schedule@schedules.") or (
        choice.group != "schedule" and choice.group != choice.key
    ):
        wanted = "schedule@schedules.lr" if choice.group == "schedule" else choice.group
        raise InputError(f"{choice.key}={choice.raw}: write it as {wanted}={choice.raw}.")
    if choice.value is None and choice.group in _OPTIONAL_GROUPS:
        return
    many = isinstance(choice.value, list) and choice.group == "callbacks"
    for option in choice.value if many else [choice.value]:
        catalog.require(choice.group, spelled(option))


def _compose_choices(choices: list[Override], loader: Loader) -> Composed:
    def load(overrides: list[Override], present: Composed | None = None) -> Composed:
        arguments = []
        for override in overrides:
            is_new = override.group in _SWAPPABLE_GROUPS and present is not None and override.key not in present.choices
            if override.value is not None:
                arguments.append(f"{'+' * is_new}{override.key}={spelled(override.value)}")
            elif override.group in ("schedule", "callbacks") and not is_new:
                arguments.append(f"~{override.key}")
        return loader.load(arguments)

    layers = [load([choice for choice in choices if choice.group not in _SWAPPABLE_GROUPS])]
    if any(choice.group in _SWAPPABLE_GROUPS for choice in choices):
        layers.append(load(choices, present=layers[0]))
    if layers[0].choices.get("experiment") or layers[0].choices.get("sweep"):
        layers.insert(0, loader.load([f"model={layers[0].choices['model']}"]))
    for earlier in layers[:-1]:
        _drop_leftovers(layers[-1], earlier, loader)
    if OmegaConf.is_missing(layers[-1].config, "name"):
        layers[-1].config.name = layers[-1].choices["model"].rpartition("/")[2]
    for choice in choices:
        if choice.key == "trainer":
            # `trainer=gpu` on the command line beats a preset's trainer keys, as every other argument does.
            layers[-1].config.trainer.merge_with(_hardware(loader.option("trainer", choice.value)))
    return layers[-1]


def _hardware(trainer: Config) -> Config:
    return {key: value for key, value in trainer.items() if key in ("accelerator", "devices", "num_nodes")}


def _drop_leftovers(final: Composed, earlier: Composed, loader: Loader) -> None:
    """Forget what a file set for an option that was then replaced, such as Adam's `betas` under `optimizer=sgd`."""
    for key, old_option in earlier.choices.items():
        group, _, package = key.partition("@")
        if group not in _SWAPPABLE_GROUPS or (option := final.choices.get(key)) == old_option:
            continue
        section, old_section = (OmegaConf.select(layer.config, package or group) for layer in (final, earlier))
        if section is None or old_section is None:
            continue
        declared = loader.option(group, option) if option else {}
        old, new = (cast(Config, OmegaConf.to_container(node)) for node in (old_section, section))
        for name in loader.option(group, old_option).keys() - declared.keys():
            if name in new and new[name] == old.get(name):
                del section[name]
        if not section and group == "schedule":
            del final.config.schedules[package.partition(".")[2]]


def _with_values(config: DictConfig, values: list[Override], catalog: Catalog) -> Config:
    given = {override.key for override in values if override.value is not None}
    if {"trainer.max_steps", "trainer.max_epochs"} <= given:
        raise InputError("give trainer.max_steps or trainer.max_epochs, not both.")
    with explaining_errors(catalog):
        if "trainer.max_steps" in given:
            OmegaConf.update(config, "trainer.max_epochs", None)
        for override in values:
            OmegaConf.update(config, override.key, override.value, force_add=True)
        resolved = cast(Config, OmegaConf.to_container(config, resolve=True))
    for key, value in flatten(resolved).items():
        if value == "???":
            raise InputError(f"{key} has no value. Add {key}=… to the command.")
        if "${" in str(value):
            raise InputError(f"{key}={value}: a value cannot hold ${{.")
    return resolved
