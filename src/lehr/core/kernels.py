"""Compiling CPU kernels with numba: threaded as torch is, and cached on disk under `LEHR_CACHE`."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import torch

from lehr.files.locations import cache_home


def kernel(signature: str, *, reorder_sums: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function now, into one that takes CPU tensors where the function takes arrays.

    Args:
        reorder_sums: let the compiler add in any fixed order, which it must do to vectorise a sum.
            Infinities and NaN are always honoured.
    """

    def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
        threads = torch.get_num_threads()
        numba.config.CACHE_DIR = str(cache_home() / "kernels")
        fastmath = {"reassoc", "contract", "nsz"} if reorder_sums else False
        compiled = numba.njit(signature, parallel=True, cache=True, fastmath=fastmath, error_model="numpy")(function)
        torch.set_num_threads(threads)  # numba's start-up resizes the OpenMP pool that it shares with torch

        @functools.wraps(function)
        def launch(*arguments: Any) -> None:
            numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
            compiled(*(a.detach().numpy() if isinstance(a, torch.Tensor) else a for a in arguments))

        return launch

    return compile_kernel
