"""Imported once, by the server from which every job's process is forked."""

import importlib

from lehr.startup import import_lightning

import_lightning()
for module in ("lehr.runs.training", "matplotlib.backends.backend_agg", "numba", "optuna", "wandb"):
    importlib.import_module(module)
