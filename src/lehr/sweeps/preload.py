"""What the server from which a sweep's jobs are forked also imports."""

import gc
import importlib
import io

for module in ("matplotlib.backends.backend_agg", "numba", "optuna", "wandb"):
    importlib.import_module(module)

# Work that each job would otherwise repeat. None of it starts a thread, which a fork could not carry over.
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
importlib.import_module("lehr.core.figures").new_figure(1, 1)[0].savefig(io.BytesIO())
gc.freeze()
