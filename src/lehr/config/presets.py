"""Choosing among Lehr's groups and the user's. The command line beats `experiment=`, which beats the model's file."""

from collections.abc import Sequence
from typing import cast

from omegaconf import DictConfig, OmegaConf

from lehr.config.catalog import GROUPS, Catalog
from lehr.config.loader import Composed, Loader
from lehr.config.overrides import Override
from lehr.config.resolving import scheduled_key, unresolved
from lehr.errors import InputError
from lehr.values import Config, flatten, spelled

_OPTIONAL_GROUPS = ("experiment", "sweep", "debug", "schedule", "callbacks", "logger")
_SWAPPABLE_GROUPS = ("data", "optimizer", "schedule", "logger")
_NAME_THE_MODEL = ("model", "experiment", "sweep")


def choose(overrides: Sequence[Override], catalog: Catalog) -> tuple[Composed, list[Override], Loader]:
    """What the groups and Hydra's keys give, the values that are still to be set, and the loader for this model."""
    choices, values = sorted_out(overrides, catalog)
    naming = [f"{choice.key}={choice.text}" for choice in choices if choice.key in _NAME_THE_MODEL and choice.value]
    typed = [override.text for override in values if override.key == "model._target_"]

    def is_plain(composed: Composed) -> bool:
        target = typed[-1] if typed else flatten(unresolved(composed.config)).get("model._target_")
        return catalog.is_plain_module(target)

    loader = Loader(catalog, is_plain(Loader(catalog).load(naming)))
    if is_plain(composed := _compose_choices(choices, loader)) != loader.is_plain:  # the user's own group chose it
        composed = _compose_choices(choices, loader := Loader(catalog, not loader.is_plain))
    return composed, values, loader


def refuse_idle_values(written: DictConfig, resolved: Config, values: Sequence[Override], is_plain: bool) -> None:
    """Refuse a value that would have no effect, because a schedule or the module replaces it."""
    has_optimizer = set(resolved.get("optimizer") or ()) - {"groups"}
    if is_plain and has_optimizer and "${optimizer" not in str(unresolved(written.model)):
        raise InputError(
            "optimizer would do nothing: a plain module makes its own, in configure_optimizers.\n"
            "Set the module's own keys, or hand it this section with model.optimizer=${optimizer}."
        )
    for name, schedule in written.schedules.items() if isinstance(written.schedules, DictConfig) else ():
        key = scheduled_key(str(name), flatten(resolved))
        follows_key = schedule is None or any(mark in str(schedule) for mark in ("${base:", f"${{{key}}}"))
        if not follows_key and any(override.key == key for override in values):
            raise InputError(
                f"{key} would do nothing: schedules.{name!s} replaces it.\n"
                f"Change the schedule's own keys, or add schedule@schedules.{name!s}=constant."
            )
    for override in values:
        if override.key.startswith("first_stage.") and OmegaConf.select(written, "model.first_stage"):
            raise InputError(f"{override.key} would do nothing: model.first_stage names a run that is trained already.")


def sorted_out(overrides: Sequence[Override], catalog: Catalog) -> tuple[list[Override], list[Override]]:
    """Part the overrides that Hydra composes (choices from groups, and its own keys) from the plain values."""
    choices: dict[str, Override] = {}
    values = []
    for override in overrides:
        if override.key == "hydra.searchpath":
            raise InputError("hydra.searchpath: add each folder with --config-dir, so that its classes are known too.")
        if override.group in GROUPS:
            _check_choice(override, catalog)
        elif not (override.is_hydras or _is_own_choice(override, catalog)):
            if "@" in override.key or "/" in override.key.partition(".")[0]:
                raise InputError(
                    f"{override.key}: no such group. A schedule is chosen as in schedule@schedules.lr=linear."
                )
            values.append(override)
            continue
        choices[override.key] = override
    return list(choices.values()), values


def _is_own_choice(override: Override, catalog: Catalog) -> bool:
    """A folder that happens to be called `seed` or `name` does not hide that key."""
    return catalog.has_group(override.group) and override.key not in ("seed", "name", "run_dir")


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
    def is_late(choice: Override) -> bool:
        """Whether it needs a `+` depends on the files that the others choose."""
        return choice.group in _SWAPPABLE_GROUPS or choice.group not in GROUPS

    def load(overrides: list[Override], present: Composed | None = None) -> Composed:
        arguments = []
        for override in overrides:
            is_new = is_late(override) and present is not None and override.key not in present.choices
            if override.is_hydras:
                arguments.append(override.for_hydra)
            elif override.value is not None:
                arguments.append(f"{'+' * is_new}{override.key}={spelled(override.value)}")
            elif override.group not in ("experiment", "sweep", "debug") and not is_new:
                arguments.append(f"~{override.key}")
        return loader.load(arguments)

    layers = [load([choice for choice in choices if not is_late(choice)])]
    if any(map(is_late, choices)):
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
            layers[-1].config.trainer.merge_with(hardware(loader.option("trainer", choice.value)))
    return layers[-1]


def hardware(trainer: Config) -> Config:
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
