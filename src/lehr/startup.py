"""Importing Lightning in about half its usual time, for processes that Lehr starts."""

import gc
import importlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
from typing import Any

_NEEDED = {"Metric": "torchmetrics.metric", "MetricCollection": "torchmetrics.collections"}


def import_lightning() -> None:
    if "pytorch_lightning" in sys.modules:
        return
    # DDP would advise, in every rank, against the setting that `runs.fitting` needs for an exact resume.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    gc.disable()  # imports make a million objects that live for ever, and the collector would keep walking them
    try:
        _defer_torchmetrics()
        importlib.import_module("pytorch_lightning")
    finally:
        gc.freeze()
        gc.enable()


def _defer_torchmetrics() -> None:
    """Lightning needs only two of its classes, but the package also imports transformers and much of SciPy.

    So the package's own `__init__` waits until something else is asked of it.
    """
    spec = None if "torchmetrics" in sys.modules else importlib.util.find_spec("torchmetrics")
    if spec is None or (loader := spec.loader) is None:
        return
    if not (version := importlib.metadata.version("torchmetrics")).startswith("1.9."):
        return  # what follows relies on how that release is laid out
    package = sys.modules["torchmetrics"] = importlib.util.module_from_spec(spec)

    def attribute(name: str) -> Any:
        if name in _NEEDED:
            importlib.import_module("torchmetrics.utilities")  # its modules import each other, and work in this order
            return getattr(importlib.import_module(_NEEDED[name]), name)
        if name.startswith("_") and name != "__all__":  # tools that walk sys.modules probe for such names
            raise AttributeError(name)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package).update(__getattr__=attribute, __version__=version, _logger=logging.getLogger("torchmetrics"))
