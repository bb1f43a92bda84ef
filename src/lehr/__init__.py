"""Lehr: research experiments on Lightning, Hydra and W&B that are right, fast and repeatable."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lehr.api import Run, Sweep, fit, load, sweep, train
    from lehr.reports.report import Report, report

__all__ = ["Report", "Run", "Sweep", "fit", "load", "report", "sweep", "train"]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that the command line does not pay for torch when it needs none."""
    if name in __all__:
        return getattr(importlib.import_module("lehr.reports.report" if name.lower() == "report" else "lehr.api"), name)
    if name in ("callbacks", "core", "errors", "loggers", "testing"):
        return importlib.import_module(f"lehr.{name}")
    raise AttributeError(f"module 'lehr' has no attribute {name!r}")
