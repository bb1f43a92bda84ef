"""A section of a config that names a class: checked against its constructor, and then built."""

import importlib
import inspect
import logging
import math
import pkgutil
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from hydra.utils import instantiate
from omegaconf import OmegaConf

from lehr.config import Catalog, Config
from lehr.config.signatures import Parameter, bind, parameters_of, plain
from lehr.core.internals import lightning_of
from lehr.errors import InputError, advice
from lehr.released import MOVED_CLASSES
from lehr.values import OBJECT, escaped

log = logging.getLogger(__name__)

T = TypeVar("T")

_HYDRAS_KEYS = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")


@dataclass(frozen=True)
class Component(Generic[T]):
    """A class with the checked arguments of its constructor; or, with `given`, an object that they describe."""

    target: str
    cls: type[T]
    arguments: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    """Hydra's, such as `_recursive_`."""
    configs: frozenset[str] = frozenset()
    """The arguments whose mappings are passed as `DictConfig`s, as Hydra would."""
    given: T | None = None

    def build(self, *leading: Any, **replaced: Any) -> T:
        if self.given is not None:
            return self.given
        arguments = {name: built(value, self.options, name in self.configs) for name, value in self.arguments.items()}
        return self.cls(*leading, *built(self.options.get("_args_", [])), **(arguments | replaced))

    def as_config(self) -> Config:
        return {"_target_": self.target} | self.options | plain(self.arguments)


def built(value: Any, options: Mapping[str, Any] | None = None, is_config: bool = False) -> Any:
    """An argument with its nested targets made, by Hydra."""
    options = options or {}
    if names_code(value) and options.get("_recursive_", True):
        if isinstance(value, list):
            return [built(item, options) for item in value]
        return instantiate({"_convert_": options.get("_convert_", "none")} | escaped(value))
    is_config = is_config and isinstance(value, dict) and options.get("_convert_", "none") == "none"
    return OmegaConf.create(escaped(value)) if is_config else value


def names_code(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(names_code, value.values()))
    return isinstance(value, list) and any(map(names_code, value))


def resolve(section: Any, key: str, catalog: Catalog) -> Any:
    """The class or function that a section names. Nothing is imported that the catalog does not allow."""
    if not isinstance(section, dict) or not isinstance(target := section.get("_target_"), str):
        raise InputError(f"{key}: no such key, or it lacks a _target_ that names its class.")
    if (given := catalog.objects.get(key)) is not None:
        return given if isinstance(given, type) else type(given)
    if not catalog.allows(target, key):
        raise InputError(
            f"{key}._target_ is {target}, which no config file names.\n"
            "If it is code of your own, pass its config folder with --config-dir."
        )
    try:
        return pkgutil.resolve_name(MOVED_CLASSES.get(target, target))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}._target_: cannot import {target}: {_cause(error, target)}.") from error


def _cause(error: Exception, target: str) -> Exception:
    """The real fault, since `resolve_name` takes a module that fails to import for a missing attribute."""
    try:
        importlib.import_module(module := target.rpartition(".")[0])
    except ImportError as inner:
        return error if f"{module}.".startswith(f"{inner.name}.") else inner
    except ValueError:
        pass
    return error


def is_a(cls: Any, *bases: type | str) -> bool:
    """`issubclass`, for any value. A base that is given by name is Lightning's, in the package that `cls` uses."""
    if not isinstance(cls, type):
        return False
    return issubclass(cls, tuple(attrgetter(b)(lightning_of(cls)) if isinstance(b, str) else b for b in bases))


def class_of(section: Any, key: str, catalog: Catalog, *bases: type | str) -> Any:
    if not is_a(cls := resolve(section, key, catalog), *bases):
        names = " or ".join(base.rpartition(".")[2] if isinstance(base, str) else base.__name__ for base in bases)
        raise InputError(f"{key}._target_ is {section['_target_']}, which is not a subclass of {names}.")
    return cls


def component(
    section: Any, key: str, catalog: Catalog, cls: type[T], parameters: dict[str, Parameter] | None = None
) -> Component[T]:
    """Check a section's values against its class. With `parameters`, every value must fit its annotation."""
    target = MOVED_CLASSES.get(section["_target_"], section["_target_"])
    values = {name: value for name, value in section.items() if name not in _HYDRAS_KEYS}
    options = {name: section[name] for name in _HYDRAS_KEYS[2:] if name in section}
    if not isinstance(given := catalog.objects.get(key), type | None):
        return Component(target, cls, values, given=given)
    for name in (name for name, value in values.items() if OBJECT in str(value)):
        raise InputError(
            f"{key}.{name} was an object in Python, which the run could not store.\n"
            "Make the objects again, and call lehr.fit with them and this run_dir."
        )
    if section.get("_partial_"):
        raise InputError(f"{key}._partial_: Lehr needs the whole object here. Leave it out.")
    for name, value in (values | options).items():
        check_nested(value, f"{key}.{name}", catalog)
    if parameters is None:
        as_dicts = {
            name for name, each in parameters_of(cls).items() if re.search(r"\b[dD]ict\b", str(each.annotation))
        }
        arguments = lenient(cls, values, key, is_whole="_args_" not in options)
        return Component(target, cls, arguments, options, frozenset(values.keys() - as_dicts))
    nested = {name: Parameter(Any, None) for name in parameters if names_code(values.get(name))}
    return Component(target, cls, bind(parameters | nested, values, key), options)


def check_nested(value: Any, key: str, catalog: Catalog) -> None:
    if isinstance(value, dict) and "_target_" in value:
        receiver = resolve(value, key, catalog)
        if not callable(receiver):
            raise InputError(f"{key}._target_ is {value['_target_']}, which is neither a class nor a function.")
        lenient(receiver, {name: item for name, item in value.items() if name not in _HYDRAS_KEYS}, key, is_whole=False)
    for name, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        check_nested(item, f"{key}.{name}", catalog)


def lenient(receiver: Any, values: Mapping[str, Any], key: str, is_whole: bool = True) -> dict[str, Any]:
    """Check the arguments of code that was not written for Lehr, whose annotations nothing has ever enforced.

    A name that it does not take is refused, and so is text for a number. If the values are to be all its arguments
    (`is_whole`), a missing one is refused too, and simple defaults are filled in.
    """
    try:
        own, parameters = inspect.signature(receiver).parameters, parameters_of(receiver)
    except (TypeError, ValueError):  # written in C
        return dict(values)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in own.values())
    for name in (str(name) for name in values if name not in parameters):
        if not takes_any:
            raise InputError(f"{key}.{name}: no such key.{advice(name, parameters, f'{key}.')}")
        for meant in get_close_matches(name, parameters, n=1, cutoff=0.85):
            log.warning("%s.%s goes to **kwargs. Did you mean %s.%s?", key, name, key, meant)
    arguments = dict(values)
    for name, parameter in parameters.items():
        if name in values:
            arguments[name] = _converted(parameter, f"{key}.{name}", values[name])
        elif is_whole and name in own and parameter.default is inspect.Parameter.empty and name != "save_dir":
            raise InputError(f"{key}.{name} has no value. Add {key}.{name}=… to the command.")
        elif is_whole and name in own and type(parameter.default) in (bool, int, float, str, type(None)):
            arguments |= {name: parameter.default} if parameter.default not in (math.inf, -math.inf) else {}
    return arguments


def _converted(parameter: Parameter, key: str, value: Any) -> Any:
    if isinstance(value, str) and parameter.annotation in (int, float):
        return parameter.checked(key, value)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # pydantic cannot read every annotation
        if not names_code(value) and isinstance(converted := parameter.checked(key, value), Path | tuple):
            return converted
    return value
