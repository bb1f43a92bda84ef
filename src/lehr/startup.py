"""Importing Lightning, for the processes that Lehr's own commands start."""

import gc
import importlib
import os
import sys


def import_lightning() -> None:
    if "pytorch_lightning" in sys.modules:
        return
    # DDP would advise, in every rank, against the search for unused parameters, which an exact resume needs. It does
    # so through torch's C++ log, which has no finer filter.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    gc.disable()  # imports make a million objects that live for ever, and the collector would keep walking them
    try:
        importlib.import_module("pytorch_lightning")
    finally:
        gc.freeze()
        gc.enable()
