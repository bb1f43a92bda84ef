"""Averaging sparse gradients over ranks with dense messages alone, since NCCL cannot reduce a sparse tensor."""

import torch
import torch.distributed as dist
from torch import Tensor


def average_sparse(state: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """A hook for `DistributedDataParallel.register_comm_hook`. Each rank sends the rows that it used, and their ids."""
    ranks = dist.get_world_size()
    share = bucket.buffer() / ranks
    if not share.is_sparse:
        return dist.all_reduce(share, async_op=True).get_future().then(lambda done: done.value()[0])
    share = share.coalesce()
    ids, rows = share.indices().T, share.values()
    counts = torch.cat(_gathered(ids.new_full((1,), len(ids)), [1] * ranks)).tolist()
    ids, rows = (torch.cat(_gathered(part, counts)) for part in (ids, rows))
    mean = torch.sparse_coo_tensor(ids.T, rows, share.shape, check_invariants=False).coalesce()
    future: torch.futures.Future[Tensor] = torch.futures.Future()
    future.set_result(mean)
    return future


def _gathered(part: Tensor, lengths: list[int]) -> list[Tensor]:
    """Every rank's `part`, in their order. They travel padded to one length."""
    padded = part.new_zeros(max(1, *lengths), *part.shape[1:])
    padded[: len(part)] = part
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded)
    return [each[:length] for each, length in zip(parts, lengths, strict=True)]
