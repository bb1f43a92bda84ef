"""Images in folds: by class, and with all that shows the same picture in one fold."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lehr.core import streams
from lehr.core.data import SPLITS
from lehr.core.folds import Fold, joined
from lehr.errors import InputError
from lehr.tasks.image.store import stored_keys


def fold_rows(
    fold: Fold,
    folder: Path,
    labels: Tensor,
    is_test: np.ndarray,
    files: list[int] | None,
    val_fraction: float,
    seed: int,
) -> list[Tensor]:
    """The rows of the three splits, in a folder that `Collection.write` has filled."""
    pixels, *sources = (stored_keys(folder, name) for name in ("images", "sources") if (folder / name).stat().st_size)
    pool = np.flatnonzero(~np.isin(pixels, pixels[is_test]))
    keys = [each[pool] for each in (pixels, *sources)]
    if files and len(set(owners := np.array(files)[pool])) >= len(SPLITS):  # otherwise their pages are all there is
        keys.append(owners)
    groups = joined(*keys)
    is_held = fold.holds(
        len(pool), "images to fold that share no picture, source or file", labels.numpy()[pool], groups, seed
    )
    if is_test.any():
        return [torch.from_numpy(rows) for rows in (pool[~is_held], pool[is_held], np.flatnonzero(is_test))]
    others = np.unique(groups[~is_held])
    if len(others) < 2:
        raise InputError(f"data.folds={fold.count} leaves too few images for both training and validation.")
    order = torch.randperm(len(others), generator=streams.generator(seed, "split", fold.index)).numpy()
    is_val = np.isin(groups, others[order[: max(1, round(val_fraction * len(others)))]])
    return [torch.from_numpy(pool[chosen]) for chosen in (~is_held & ~is_val, is_val, is_held)]
