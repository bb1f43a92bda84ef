"""Which stored images are in which split, when there are no folds."""

import torch
from torch import Tensor

from lehr.core import streams
from lehr.core.data import SPLITS
from lehr.errors import InputError


def split_rows(
    named: list[str], groups: list[int] | None, val_fraction: float, test_fraction: float, seed: int
) -> list[Tensor]:
    """The rows of the three splits. One that no image is named for is drawn from the training images.

    Args:
        named: the split that each image came in.
        groups: a number for each image. Those that share one, as a file's pages do, are held out together.
    """
    rows = {split: torch.tensor([i for i, name in enumerate(named) if name == split]).long() for split in SPLITS}
    owners = torch.tensor(groups)[rows["train"]] if groups else rows["train"]
    if len(owners.unique()) < len(SPLITS):  # one file's pages are all there is
        owners = rows["train"]
    units = owners.unique()
    pool = units[torch.randperm(len(units), generator=streams.generator(seed, "split"))]
    for split, fraction in (("val", val_fraction), ("test", test_fraction)):
        if split not in named:
            taken, pool = pool.tensor_split([max(1, round(fraction * len(units)))])
            rows[split] = taken if owners is rows["train"] else rows["train"][torch.isin(owners, taken)]
    return [rows["train"][torch.isin(owners, pool)], rows["val"], rows["test"]]


def few_rows(rows: Tensor, count: int, seed: int) -> Tensor:
    """A random `count` of the rows, in their order. Those for a smaller count are among them."""
    if count > len(rows):
        raise InputError(f"data.train_images={count}, but there are only {len(rows):,}.")
    order = torch.randperm(len(rows), generator=streams.generator(seed, "few"))
    return rows[order[:count].sort().values]
