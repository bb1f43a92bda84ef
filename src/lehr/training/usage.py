"""`lehr predict RUN --help` and `lehr export RUN --help`: the keys that this run's model takes."""

import inspect
import textwrap
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from lehr.config import Catalog
from lehr.config.signatures import Parameter, parameters_of
from lehr.core import Task
from lehr.storage.folder import RunFolder
from lehr.training.stored import CheckpointChoice, ExportOptions, as_its_job, stored_plan
from lehr.values import spelled

_KINDS = {str: "TEXT", int: "INTEGER", float: "NUMBER", bool: "true|false", Path: "PATH"}


def help_for(folder: RunFolder, catalog: Catalog, method: Literal["predict", "export"]) -> str:
    """The text of `--help` for a run. It needs neither the data nor a checkpoint."""
    with as_its_job(folder, catalog):
        plan = stored_plan(folder, catalog)
    if not plan.is_task or (function := getattr(plan.model.cls, method)) is getattr(Task, method):
        return f"{plan.name} has no `{method}` of Lehr's. In Python, lehr.load(RUN).model() gives this module.\n"
    own = parameters_of(function) | parameters_of(CheckpointChoice)
    text = inspect.cleandoc(function.__doc__ or "")
    parts = [
        f"keys for {folder.path} ({plan.name}):",
        _listed(own if method == "predict" else parameters_of(ExportOptions)),
    ]
    return "\n".join(parts + ["", textwrap.indent(text, "  ")] * bool(text)) + "\n"


def _listed(parameters: Mapping[str, Parameter]) -> str:
    remarks = {f"{name}={_kind(each.annotation)}": _remark(each.default) for name, each in parameters.items()}
    return "\n".join(f"  {key:<{max(map(len, remarks))}}  {remark}".rstrip() for key, remark in remarks.items())


def _remark(default: Any) -> str:
    if default is inspect.Parameter.empty:
        return "required"
    return "" if default is None else f"default {spelled(default)}"


def _kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0])
    if origin is Literal:
        return "|".join(map(spelled, arguments))
    if origin in (Union, UnionType):
        return "|".join(dict.fromkeys(_kind(each) for each in arguments if each is not NoneType))
    if origin in (list, tuple) and arguments:
        return f"[{_kind(arguments[0])},…]"
    return _KINDS.get(annotation, "VALUE")
