"""The config of a command. The command line beats `experiment=`, which beats the model's file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
_NAME_THE_MODEL = ("model", "experiment", "sweep")
_KEYS_OF_A_SOURCE = ("_target_", "name", "path")
_OWN_RATES = ("optimizer.lr", "model.optimizer.lr", "model.lr", "model.learning_rate")


def scheduled_key(name: str, config: Mapping[str, Any]) -> str:
    """The key of the number that `schedules.NAME` governs, given a flattened config."""
    for callback in {key.split(".")[1] for key in config if key.startswith("callbacks.")}:
        if name.startswith(f"{callback}_"):
            return f"callbacks.{callback}.{name.removeprefix(f'{callback}_')}"
    return next((key for key in _OWN_RATES if key in config), "optimizer.lr") if name == "lr" else f"model.{name}"


def _base(factor: float = 1, *, _parent_: DictConfig) -> object:
    """`${base:}` in a schedule is the number that it governs, and `${base:0.1}` a tenth of that.

    Where the config has no learning rate it is 1, so the schedule is a factor on the module's own.
    """
    # In a key, ... leads to what lies beside `schedules`.
    beside = {
        name: unresolved(OmegaConf.select(_parent_, f"...{name}")) for name in ("model", "optimizer", "callbacks")
    }
    key = scheduled_key(str(_parent_._key()), flatten({name: each for name, each in beside.items() if each}))
    value = OmegaConf.select(_parent_, f"...{key}", default=1.0 if key == "optimizer.lr" else None)
    return float(f"{value * factor:.15g}") if factor != 1 and isinstance(value, int | float) else value


def unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config) if OmegaConf.is_config(config) else config


@contextmanager
def _resolving_base() -> Iterator[None]:
    """OmegaConf's resolvers are global, so this one exists only while Lehr resolves. An application's own wins."""
    if is_free := not OmegaConf.has_resolver("base"):
        OmegaConf.register_new_resolver("base", _base)
    try:
        yield
    finally:
        if is_free:
            OmegaConf.clear_resolver("base")


def compose(arguments: Sequence[str], catalog: Catalog) -> Config:
    """The resolved config of `lehr train ARGUMENTS`. Its keys and values are checked later, by `lehr.training.plan`."""
    composed, values, loader = compose_choices(arguments, catalog)
    resolved = with_values(config := composed.config, values, catalog)
    if loader.is_plain and resolved.get("optimizer") and "${optimizer" not in str(unresolved(config.model)):
        raise InputError(
            "optimizer would do nothing: a plain module makes its own, in configure_optimizers.\n"
            "Set the module's own keys, or hand it this section with model.optimizer=${optimizer}."
        )
    for name, schedule in config.schedules.items() if isinstance(config.schedules, DictConfig) else ():
        key = scheduled_key(str(name), flatten(resolved))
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


def compose_choices(arguments: Sequence[str], catalog: Catalog) -> tuple[Composed, list[Override], Loader]:
    """What the arguments' groups give, the values that are still to be set, and the loader that suits the model."""
    choices, values = _sorted_out(arguments, catalog)
    naming = [f"{choice.key}={choice.text}" for choice in choices if choice.key in _NAME_THE_MODEL and choice.value]
    first = Loader(catalog).load(naming)
    typed = [override.text for override in values if override.key == "model._target_"]
    target = typed[-1] if typed else flatten(unresolved(first.config)).get("model._target_")
    loader = Loader(catalog, catalog.is_plain_module(target))
    return _compose_choices(choices, loader), values, loader


def as_preset(arguments: Sequence[str], catalog: Catalog) -> str:
    """The text of a file for `experiment=` that composes to the same run, whatever the defaults later become."""
    composed, values, loader = compose_choices(arguments, catalog)
    with_values(composed.config, values, catalog)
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
    flat, given = flatten(config), {override.key for override in values}
    for name, schedule in (config.get("schedules") or {}).items():
        if (key := scheduled_key(name, flat)) in given and isinstance(schedule, dict):
            config["schedules"] = config["schedules"] | {name: _following_its_base(name, key, config, catalog)}
    return with_values(OmegaConf.create(config), values, catalog)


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
    many = isinstance(choice.value, list) and choice.group in ("callbacks", "logger")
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
        if group == "logger" and option is None:  # several were chosen, and Hydra lists none of them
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


def with_values(config: DictConfig, values: list[Override], catalog: Catalog) -> Config:
    """The resolved config. A length or a rate of validation that is given replaces the other way of saying it."""
    given = {override.key.removeprefix("trainer.") for override in values if override.value is not None}
    is_plain = catalog.is_plain_module(flatten(unresolved(config)).get("model._target_"))
    if {"max_steps", "max_epochs"} <= given and not is_plain:
        raise InputError("give trainer.max_steps or trainer.max_epochs, not both.")
    with explaining_errors(catalog), _resolving_base():
        if "max_steps" in given:
            OmegaConf.update(config, "trainer.max_epochs", None)
        elif "max_epochs" in given and is_plain:
            OmegaConf.update(config, "trainer.max_steps", -1)
        if "check_val_every_n_epoch" in given and not is_plain:
            OmegaConf.update(config, "trainer.val_check_interval", None)
        for override in values:
            OmegaConf.update(config, override.key, override.value, force_add=True)
        resolved = with_monitor(cast(Config, OmegaConf.to_container(config, resolve=True)))
    for key, value in flatten(resolved).items():
        if value == "???":
            raise InputError(f"{key} has no value. Add {key}=… to the command.")
        if "${" in str(value):
            raise InputError(f"{key}={value}: a value cannot hold ${{.")
    return resolved


def with_monitor(config: Config) -> Config:
    """What `monitor` leaves open comes from a `ModelCheckpoint` among the callbacks, or an `EarlyStopping`'s mode."""
    if not isinstance(monitor := config.get("monitor"), dict):
        return config
    metric, mode = monitor.get("metric"), monitor.get("mode")
    for name, section in config["callbacks"].items() if isinstance(config.get("callbacks"), dict) else ():
        kind = str(section.get("_target_")).rpartition(".")[2] if isinstance(section, dict) else ""
        if kind == "ModelCheckpoint":
            metric = metric or section.get("monitor")
        if metric and kind in ("ModelCheckpoint", "EarlyStopping") and section.get("monitor") == metric:
            theirs = section.get("mode", "min")
            if (mode := mode or theirs) != theirs:
                raise InputError(f"monitor.mode is {mode}, but callbacks.{name} wants the {theirs} of {metric}.")
    return config | {"monitor": monitor | {"metric": metric, "mode": mode or "min"}}
