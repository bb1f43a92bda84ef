"""Where metrics go. `FolderLogger` works under any Trainer; the others get a copy of the log of `lehr train`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lehr.loggers.folder import FolderLogger

__all__ = ["FolderLogger"]


def __getattr__(name: str) -> Any:
    """It is imported on first use, since the command line needs `agent` before it needs torch."""
    if name in __all__:
        return getattr(importlib.import_module("lehr.loggers.folder"), name)
    raise AttributeError(f"module 'lehr.loggers' has no attribute {name!r}")
