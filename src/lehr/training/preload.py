"""Imported once, by the server from which every further process is forked."""

import importlib

from lehr.signals import ignore_stop_signals
from lehr.startup import import_lightning

ignore_stop_signals()  # a signal to the whole job must leave the server to report how its children end
import_lightning()
importlib.import_module("lehr.training.lifecycle")
