"""Callbacks that work on any task, and that no task knows about."""

from lehr.callbacks.base import Callback, RunState

__all__ = ["Callback", "RunState"]
