"""Imported once, by the server from which every job's process is forked."""

import gc
import importlib
import io

from lehr.startup import import_lightning

import_lightning()
for module in ("lehr.training.lifecycle", "matplotlib.backends.backend_agg", "numba", "optuna", "wandb"):
    importlib.import_module(module)

# Work that each job would otherwise repeat. None of it starts a thread, which a fork could not carry over.
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
importlib.import_module("lehr.core.figures").new_figure(1, 1)[0].savefig(io.BytesIO())
gc.freeze()
