"""How each public function, class and method is called. signatures.txt has them as they were released."""

import importlib
import inspect
from inspect import Parameter

MODULES = ["lehr", "lehr.callbacks", "lehr.core", "lehr.loggers", "lehr.testing"]
MODULES += [f"lehr.tasks.{family}" for family in ("graph", "trajectory", "text", "image")]
WITHOUT_ALL = ["lehr.errors", "lehr.core.schedules"]
NAMED_IN_THE_MANUAL = ["lehr.callbacks.exact_resume.Stopped", "lehr.core.adahessian.AdaHessian", "lehr.core.muon.Muon"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def public_names():
    from lehr.config import Catalog

    yield from (f"{name}.{each}" for name in MODULES for each in importlib.import_module(name).__all__)
    for name in WITHOUT_ALL:
        members = vars(importlib.import_module(name)).items()
        yield from (f"{name}.{key}" for key, value in members if inspect.isclass(value) and value.__module__ == name)
    yield from NAMED_IN_THE_MANUAL
    yield from (target for target in Catalog().targets if target.startswith("lehr.") and ".runs." not in target)


def find(name):
    """Through the package's attributes, since `lehr.report` is imported on first use."""
    parts = name.split(".")
    count = next((place for place, part in enumerate(parts) if not part.islower()), len(parts) - 1)
    value = importlib.import_module(".".join(parts[:count]))
    for part in parts[count:]:
        value = getattr(value, part)
    return value


def is_lehrs(value):
    return (getattr(value, "__module__", None) or "").startswith("lehr.")


def plain_signature(value):
    """Without annotations, and with `...` for a default that is not a constant."""

    def plain(parameter):
        default = parameter.default
        is_constant = (
            default is Parameter.empty or default == () or type(default) in (bool, int, float, str, type(None))
        )
        return parameter.replace(annotation=Parameter.empty, default=default if is_constant else ...)

    return inspect.Signature(map(plain, inspect.signature(value).parameters.values()))


def signatures():
    """A family's classes are promised as their constructors and the methods that users call."""
    found = {}
    for name in public_names():
        value = find(name)
        if not is_lehrs(value) or name.rpartition(".")[2][0] == "_":
            continue
        if inspect.isclass(value) and issubclass(value, BaseException):
            found[name] = None
            continue
        found[name] = plain_signature(value)
        members = vars(value) if inspect.isclass(value) else ()
        for member in ("forward", "predict", "export") if ".tasks." in name else members:
            method = getattr(value, member, None)
            if member[0] != "_" and inspect.isroutine(method) and is_lehrs(method) and not member.startswith("on_"):
                found[f"{name}.{member}"] = plain_signature(method)
    return found


def as_line(name, signature):
    return name + str(signature or "").replace("Ellipsis", "...")


def from_line(line):
    name, bracket, parameters = line.partition("(")
    return name, inspect.signature(eval(f"lambda {parameters[:-1]}: None")) if bracket else None


def breaks(old, new):
    """Why a call that suited the `old` signature could fail under the `new` one, or mean something else."""
    kinds = {each.kind for each in new.parameters.values()}
    places = [each.name for each in new.parameters.values() if each.kind in POSITIONAL]
    for place, then in enumerate(old.parameters.values()):
        now = new.parameters.get(then.name)
        if then.kind in VARIADIC:
            yield from [f"{then} has gone"] * (then.kind not in kinds)
        elif now is None:
            yield f"{then.name} has gone"
        elif then.kind in POSITIONAL and places[place : place + 1] != [then.name]:
            yield f"{then.name} has moved"
        elif then.default is not Parameter.empty and now.default != then.default:
            yield f"{then.name} has another default"
    for now in new.parameters.values():
        if now.name not in old.parameters and now.default is Parameter.empty and now.kind not in VARIADIC:
            yield f"{now.name} is new and required"
