"""Checks a section of a config against the annotated arguments of the function or class that will receive it."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lehr.config.overrides import Override, structure
from lehr.errors import InputError, advice
from lehr.values import Config, Unquoted, spelled

T = TypeVar("T")

_LENIENCY = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    default: Any

    def checked(self, key: str, value: Any) -> Any:
        """`value` as the annotation's type."""
        try:
            converted = TypeAdapter(self.annotation, config=_LENIENCY).validate_python(value)
        except ValidationError as error:
            if isinstance(value, str) and (items := structure(value)) is not None:
                return self.checked(key, items)
            reasons = dict.fromkeys(problem["msg"].removeprefix("Input should be ") for problem in error.errors())
            wanted = ", or ".join(reason.partition(", unable")[0].partition(", got")[0] for reason in reasons)
            verb = "it must be " if error.errors()[0]["msg"].startswith("Input should be") else ""
            raise InputError(f"{key}={spelled(value)}: {verb}{wanted}.") from None
        for given, taken in zip(_items(value), _items(converted), strict=False):
            if isinstance(given, bool) and not isinstance(taken, bool):
                raise InputError(f"{key}={spelled(value)}: it must be a number, not true or false.")
            if isinstance(taken, float) and not math.isfinite(taken):
                raise InputError(f"{key}={spelled(value)}: it must be a finite number.")
        return converted.expanduser().absolute() if isinstance(converted, Path) else converted


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def parameters_of(receiver: Callable[..., Any]) -> dict[str, Parameter]:
    """The named arguments of a function or class. A constructor's `**kwargs` stands for those of its base class."""
    if inspect.isclass(receiver):
        functions = [vars(cls)["__init__"] for cls in receiver.__mro__[:-1] if "__init__" in vars(cls)]
    else:
        functions = [receiver]
    found: dict[str, Parameter] = {}
    for function in functions:
        try:
            hints = typing.get_type_hints(function, include_extras=True)
        except (NameError, TypeError, AttributeError):  # names that only a type checker imports
            hints = {}
        signature = inspect.signature(function).parameters.values()
        for parameter in signature:
            if parameter.name != "self" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, Parameter(hints.get(parameter.name, Any), parameter.default))
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature):
            break
    return found


def bind(parameters: Mapping[str, Parameter], values: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """Every parameter with its checked value, or its default."""
    prefix = f"{section}." if section else ""
    for name in values:
        if name not in parameters:
            raise InputError(f"{prefix}{name}: no such key.{advice(str(name), parameters, prefix)}")
    arguments = {}
    for name, parameter in parameters.items():
        if name in values:
            arguments[name] = parameter.checked(prefix + name, values[name])
        elif parameter.default is inspect.Parameter.empty:
            raise InputError(f"{prefix}{name} has no value. Add {prefix}{name}=… to the command.")
        else:
            arguments[name] = parameter.default
    return arguments


def as_dataclass(cls: type[T], values: Mapping[str, Any], section: str = "") -> T:
    return cls(**bind(parameters_of(cls), values, section))


def plain(arguments: Mapping[str, Any]) -> Config:
    """Checked arguments as values that YAML and JSON hold."""
    return TypeAdapter(dict[str, Any]).dump_python(dict(arguments), mode="json")


def bind_text(parameters: Mapping[str, Parameter], overrides: Sequence[Override]) -> dict[str, Any]:
    """`bind`, for a command's own keys. Where text will do, it is taken as typed: `null` and `007` may be names."""
    values = {}
    for override in overrides:
        values[override.key] = override.text
        if override.key in parameters:
            try:
                parameters[override.key].checked(override.key, override.text)
            except InputError:
                values[override.key] = override.value
    arguments = bind(parameters, values)
    for override in (each for each in overrides if arguments[each.key] == each.text != each.raw):
        arguments[override.key] = Unquoted(override.text)
        arguments[override.key].as_typed = override.raw
    return arguments


def take_options(cls: type[T], arguments: Sequence[str]) -> tuple[T, list[str]]:
    """A command's own options, and the other arguments."""
    parameters = parameters_of(cls)
    own = [override for override in map(Override.parse, arguments) if override.key in parameters]
    return cls(**bind_text(parameters, own)), [a for a in arguments if Override.parse(a).key not in parameters]
