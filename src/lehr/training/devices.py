"""What a run says about its device: which it is, why it is not a GPU, and what to do when it refuses some work."""

import logging
import re
from collections import Counter

import torch

from lehr.errors import InputError, LehrError, RunError
from lehr.training import gpus, machine
from lehr.training.settings import TrainerSettings
from lehr.values import amount

log = logging.getLogger(__name__)

_PRECISIONS = {"32": "32-bit precision", "64": "64-bit precision", "16": "16-mixed", "bf16": "bf16-mixed"}

_NOT_DETERMINISTIC = re.compile(r"(.+?) does not have a deterministic implementation")
_OUT_OF_GPU_MEMORY = re.compile(
    r"out of memory|Invalid buffer size|CU(BLAS|DNN)_STATUS_(INTERNAL_ERROR_DEVICE_)?ALLOC(ATION)?_FAILED"
)
_OUT_OF_MEMORY = re.compile(r"DefaultCPUAllocator: |std::bad_alloc|Storage size calculation overflowed")
_AMOUNT = re.compile(r"(?:to allocate|buffer size:) ([\d.]+) ?(bytes|[KMGTPE]i?B)")


def announce(settings: TrainerSettings) -> None:
    log.info("Running on %s", describe(settings))
    if reason := unused_gpu(settings):
        log.warning("%s", reason)


def describe(settings: TrainerSettings) -> str:
    """Such as "the CPU (2 threads), in 32-bit precision", or "2 × NVIDIA H100, in bf16-mixed"."""
    if settings.device_type == "cuda":
        names = Counter(torch.cuda.get_device_name(index) for index in settings.device_indices)
        device = " and ".join(name if count == 1 else f"{count} × {name}" for name, count in names.items())
    elif settings.device_type == "mps":
        device = "the Mac's GPU (MPS)"
    else:
        threads = machine.thread_count(settings)
        processes = f"{settings.processes} processes of " * (settings.processes > 1)
        device = f"the CPU ({processes}{amount(threads, 'thread')})"
    nodes = f" on each of {settings.num_nodes} nodes" * (settings.num_nodes > 1)
    precision = str(settings.precision).replace("32-true", "32").replace("64-true", "64")
    return f"{device}{nodes}, in {_PRECISIONS.get(precision, precision)}"


def unused_gpu(settings: TrainerSettings) -> str | None:
    """A whole sentence on why a run is on the CPU, if it did not ask for that and the machine has a GPU."""
    if settings.accelerator != "auto" or settings.device_type != "cpu":
        return None
    reason = settings.obstacle("cuda") or settings.obstacle("mps") or gpus.why_none_is_found()
    return reason and f"No GPU is used: {reason}"


def explained(error: BaseException) -> LehrError | None:
    """A short message for running out of memory, and for an operation that the device refuses. Otherwise None."""
    if isinstance(error, LehrError) or not isinstance(error, RuntimeError | MemoryError | TypeError):
        return None
    text = str(error)
    if found := _NOT_DETERMINISTIC.search(text):
        return InputError(
            f"torch has no deterministic form of {found[1]}, so this run could not be repeated or resumed exactly.\n"
            "To allow such operations, set trainer.deterministic=warn. With false, torch takes its fastest kernels."
        )
    if "MPS" in text and re.search("float64|not currently implemented", text):
        return InputError(f"a Mac's GPU cannot run this model: {text.split('. ')[0]}.\nSet trainer.accelerator=cpu.")
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return RunError(
            f"the machine ran out of memory{_request(text)}.\n"
            "Try a smaller model, or a smaller data.batch_size or data.eval_batch_size."
        )
    if isinstance(error, RuntimeError) and _OUT_OF_GPU_MEMORY.search(text):
        return RunError(
            f"the GPU ran out of memory{_request(text)}.\n"
            "Try a smaller data.batch_size (trainer.accumulate_grad_batches keeps a step's size) or "
            "data.eval_batch_size, trainer.precision=bf16-mixed, or a smaller model.\n"
            "Another program may also be holding the GPU's memory."
        )
    return None


def _request(text: str) -> str:
    if not (found := _AMOUNT.search(text)):
        return ""
    size, unit = float(found[1]), found[2]
    if unit == "bytes":
        size, unit = (size / 2**30, "GiB") if size >= 2**30 else (size / 2**20, "MiB")
    return f" when {size:,.1f} {unit} more was asked for"
