"""Checking the config's `schedules`: each must name a number, and keep it within its range."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from lehr.callbacks.scheduling import LEARNING_RATE, callback_numbers
from lehr.config import Catalog, Config
from lehr.config.resolving import scheduled_key
from lehr.config.signatures import Parameter, parameters_of
from lehr.core import Schedule, Task
from lehr.errors import InputError, advice
from lehr.training.components import (
    Component,
)
from lehr.training.parts import checked_part
from lehr.values import flatten


def checked_schedules(
    sections: Config, config: Config, model: type, callbacks: dict[str, type], steps: int, catalog: Catalog
) -> dict[str, Component[Schedule]]:
    """`steps` is the run's length, or -1 if that is not known yet."""
    governed = _schedulable(model, callbacks, flatten(config))
    return {
        name: _schedule(name, section, governed, steps, catalog)
        for name, section in sections.items()
        if section is not None
    }


def _schedulable(model: type, callbacks: dict[str, type], config: Config) -> dict[str, tuple[str, Parameter]]:
    """Each name that a schedule may have, with the key and the range of the number that it governs."""
    numbers = {LEARNING_RATE: Parameter(Annotated[float, Field(ge=0)], None)}
    if issubclass(model, Task):
        numbers |= {name: parameters_of(model)[name] for name in model.schedulable}
    else:
        given = {key.removeprefix("model."): value for key, value in config.items() if key.startswith("model.")}
        values = {name: parameter.default for name, parameter in parameters_of(model).items()} | given
        numbers |= {
            name: Parameter(float, None)
            for name, v in values.items()
            if type(v) in (int, float) and "." not in name and name != LEARNING_RATE
        }
    for name, (key, argument) in callback_numbers(callbacks).items():
        numbers[name] = parameters_of(callbacks[key])[argument]
    return {name: (scheduled_key(name, config), parameter) for name, parameter in numbers.items()}


def _schedule(
    name: str, section: Any, names: dict[str, tuple[str, Parameter]], steps: int, catalog: Catalog
) -> Component[Schedule]:
    """With `steps` at -1, the length is not known yet, and the schedule is tried on one of 1,000."""
    key = f"schedules.{name}"
    if name not in names:
        raise InputError(f"{key}: this model has no schedulable number named {name}.{advice(name, names)}")
    if not isinstance(section, dict) or "_target_" not in section:
        raise InputError(f"{key}: no schedule is chosen for {name}. Add one, as in schedule@{key}=linear.")
    is_open, steps, length = section.get("total_steps", 0) is None, 1000 if steps < 0 else steps, steps
    checked = checked_part(section | {"total_steps": steps} if is_open else section, key, catalog, Schedule)
    schedule = checked.build()
    values = [schedule(step) for step in (*range(min(steps, 1000)), *range(0, steps, steps // 1000 + 1), steps)]
    governed_key, governed = names[name]
    for extreme in (min(values), max(values)):
        try:
            governed.checked(governed_key, extreme)
        except InputError as error:
            raise InputError(f"{key} reaches {error}") from None
    return replace(checked, arguments=checked.arguments | {"total_steps": None}) if is_open and length < 0 else checked
