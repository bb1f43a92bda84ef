"""`Tensor.index_add_`."""

from numba import prange

from lehr.core.kernels import kernel
from lehr.tasks.graph.kernels.rows import Array, fetch


@kernel("void(i8[::1], f4[:, ::1], i8, f4[:, ::1])")
def add_rows(ids: Array, rows: Array, threads: int, table: Array) -> None:
    """Each thread has its own part of the table."""
    for part in prange(threads):
        first, last = part * len(table) // threads, (part + 1) * len(table) // threads
        for i in range(len(ids)):
            if i + 4 < len(ids) and first <= ids[i + 4] < last:
                fetch(table, ids[i + 4])
            if first <= ids[i] < last:
                target, row = table[ids[i]], rows[i]
                for d in range(len(row)):
                    target[d] += row[d]
