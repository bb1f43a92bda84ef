"""Threads, devices and determinism for this process."""

import os

import torch

from lehr.errors import InputError
from lehr.memory import keep_freed_memory
from lehr.processes import usable_cores
from lehr.training import gpus, launch
from lehr.training.settings import TrainerSettings
from lehr.values import amount

_THREADS_AT_START = torch.get_num_threads()


def thread_count(settings: TrainerSettings) -> int:
    """For each process, at most its share of the cores: idle OpenMP threads spin, and would slow every rank."""
    return settings.threads or max(1, min(_THREADS_AT_START, usable_cores() // settings.processes))


def set_up(settings: TrainerSettings) -> None:
    launch.check_nodes(settings)
    _require_devices(settings)
    torch.set_num_threads(thread_count(settings))
    keep_freed_memory()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this
    # torch.use_deterministic_algorithms would also import the compiler stack, which takes a second.
    torch.set_deterministic_debug_mode(deterministic_mode(settings))
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, which torch warns about unless told
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def deterministic_mode(settings: TrainerSettings) -> str:
    """torch's debug mode. MPS lacks deterministic forms of common operations, so it is strict only if asked."""
    if settings.deterministic is None:
        return "warn" if settings.device_type == "mps" else "error"
    return {True: "error", "warn": "warn", False: "default"}[settings.deterministic]


def _require_devices(settings: TrainerSettings) -> None:
    if (kind := settings.device_type) == "cpu":
        return
    asked = f"trainer.accelerator={settings.accelerator} with trainer.devices={settings.devices}"
    found = gpus.cuda_count() if kind == "cuda" else int(gpus.has_mps())
    if obstacle := settings.obstacle(kind):
        raise InputError(f"{asked}, but {obstacle}\nOr use trainer=cpu.")
    if found == 0 and not gpus.cuda_count() and not gpus.has_mps() and (reason := gpus.why_none_is_found()):
        raise InputError(f"{asked}, but torch finds 0 GPUs: {reason}\nOr use trainer=cpu.")
    if not all(0 <= index < found for index in settings.device_indices):
        advice = "Use fewer devices" if found < settings.processes else "Their numbers start at 0. Choose among them"
        advice = f"{advice}, or trainer=cpu" if found else "Use trainer=cpu"
        raise InputError(f"{asked}, but torch finds {amount(found, 'GPU')}. {advice}.")
