"""Threads, devices and determinism for this process."""

import os

import torch

from lehr.errors import InputError
from lehr.memory import keep_freed_memory
from lehr.processes import usable_cores
from lehr.training import launch
from lehr.training.settings import TrainerSettings

_THREADS_AT_START = torch.get_num_threads()

launched_by_torchrun = launch.is_launched
with_launched_ranks = launch.with_launched_ranks


def thread_count(settings: TrainerSettings) -> int:
    """Idle OpenMP threads spin, so more threads than cores would slow every rank many times over."""
    return settings.threads or max(1, min(_THREADS_AT_START, usable_cores() // settings.processes))


def set_up(settings: TrainerSettings) -> None:
    launch.check_nodes(settings)
    if settings.device_type == "cuda" and (found := torch.cuda.device_count()) < settings.processes:
        raise InputError(
            f"trainer.accelerator={settings.accelerator} with trainer.devices={settings.devices}, but torch finds "
            f"{found} GPU{'s' * (found != 1)}. Use fewer devices, or trainer=cpu."
        )
    torch.set_num_threads(thread_count(settings))
    keep_freed_memory()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this
    # torch.use_deterministic_algorithms would also import the compiler stack, which takes a second.
    torch.set_deterministic_debug_mode("warn")
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, which torch warns about unless told
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
