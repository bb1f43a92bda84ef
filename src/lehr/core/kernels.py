"""Compiling CPU kernels with numba: threaded as torch is, and cached on disk under `LEHR_CACHE`."""

import functools
import logging
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lehr.files.locations import cache_home

log = logging.getLogger(__name__)

_plain_only = ContextVar("plain_only", default=False)


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Use only operations that have second derivatives: each kernel's twin, and torch's plain attention and LSTM."""
    token, backends = _plain_only.set(True), (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled)
    torch.backends.mkldnn.enabled = torch.backends.cudnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled = backends
        _plain_only.reset(token)


def fused_kernels_apply(*tensors: torch.Tensor) -> bool:
    return not _plain_only.get() and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def kernel(signature: str, *, reorder_sums: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function now, into one that takes CPU tensors where the function takes arrays.

    Args:
        reorder_sums: let the compiler add in any fixed order, which it must do to vectorise a sum.
            Infinities and NaN are always honoured.
    """
    import numba

    def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
        threads = torch.get_num_threads()
        folder = cache_home() / "kernels"
        users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        fastmath = {"reassoc", "contract", "nsz"} if reorder_sums else False
        # Only prange is parallel: numba would otherwise start threads for every small array expression too.
        parallel = dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"), False)
        options = {"fastmath": fastmath, "error_model": "numpy"}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # or numba would write beside the source, and not say so
            compiled = numba.njit(signature, parallel=dict(parallel), cache=True, **options)(function)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            _warn_once(folder, getattr(error, "strerror", None) or str(error))
            compiled = numba.njit(signature, parallel=dict(parallel), **options)(function)
        numba.config.CACHE_DIR = users_cache
        torch.set_num_threads(threads)  # numba's start-up resizes the OpenMP pool that it shares with torch

        @functools.wraps(function)
        def launch(*arguments: Any) -> None:
            numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
            compiled(*(a.detach().numpy() if isinstance(a, torch.Tensor) else a for a in arguments))

        return launch

    return compile_kernel


@functools.cache
def _warn_once(folder: Path, reason: str) -> None:
    log.warning(
        "The cache %s cannot be used (%s), so kernels are compiled at every start. "
        "Set LEHR_CACHE to a writable folder, or delete this one if it is damaged.",
        folder,
        reason,
    )
