"""A split's images as the first stage's codes, which are computed once and kept under `LEHR_CACHE`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lehr.core import fingerprint
from lehr.files.cache import cached_folder
from lehr.tasks.image.conditions import IMAGE_KINDS, Kind, condition_images
from lehr.tasks.image.store import Batch, ImageSet
from lehr.tasks.image.vqvae import VQVAE

_PIXELS_AT_ONCE = 2**17


class CodeBatch(NamedTuple):
    """Images as codes. `images` has the pixels of those that samples are to be measured against, which come first."""

    codes: Tensor
    condition: Tensor
    images: Tensor


class PixelBatch(NamedTuple):
    """A `CodeBatch` that is yet to be encoded. `views` holds the images, then their conditions if those are images."""

    views: list[Tensor]
    condition: Tensor
    images: Tensor


def as_codes(batch: CodeBatch | PixelBatch, stage: VQVAE) -> CodeBatch:
    if isinstance(batch, CodeBatch):
        return batch
    with torch.no_grad(), torch.autocast(stage.device.type, enabled=False):
        codes, *condition = (stage.encode(view.to(stage.device)) for view in batch.views)
    return CodeBatch(codes, condition[0] if condition else batch.condition, batch.images)


class CodeSet:
    """A split as batches of codes. Images with noise or jitter vary, so those come as pixels, for the task to encode.

    It keeps no model, since a loader's workers get a copy of it, and they cannot use a GPU.
    """

    def __init__(self, originals: ImageSet, stage: VQVAE, kind: Kind, with_images: int = 0) -> None:
        self.originals, self.kind, self.with_images = originals, kind, with_images
        self.code_count, self.path = stage.side**2, None
        if not originals.varies and len(originals):
            encoded_kind = kind if kind in IMAGE_KINDS else ""  # the other kinds share one cache
            key = fingerprint(originals.info.content, originals.places, encoded_kind, stage.fingerprint())
            self.path = cached_folder("codes", key, lambda folder: self._write(folder, stage)) / "codes"

    def __len__(self) -> int:
        return len(self.originals)

    def __getitem__(self, indices: Tensor) -> CodeBatch | PixelBatch:
        batch = self.originals[indices] if self.path is None or self.kind == "sparse" else None
        if batch and self.kind == "sparse":
            condition = batch.clean
        else:
            labels, vectors = self.originals.conditions(indices)
            condition = vectors if self.kind == "vector" else labels
        early = indices[indices < self.with_images]
        images = self.originals[early].images if len(early) else torch.empty(0)
        if batch and self.path is None:
            return PixelBatch(self._views(batch), condition, images)
        rows = torch.from_numpy(np.memmap(str(self.path), np.int32, "r").reshape(len(self), -1)[indices.numpy()]).long()
        codes, of_condition = rows.tensor_split([self.code_count], dim=1)
        return CodeBatch(codes, of_condition if self.kind in IMAGE_KINDS else condition, images)

    @torch.no_grad()
    def _write(self, folder: Path, stage: VQVAE) -> None:
        """Each image's codes, then those of its condition if that is an image."""
        with (folder / "codes").open("wb") as file:
            for indices in torch.arange(len(self)).split(max(1, _PIXELS_AT_ONCE // self.originals.info.size**2)):
                codes = [stage.encode(view.to(stage.device)) for view in self._views(self.originals[indices])]
                file.write(torch.cat(codes, dim=1).cpu().int().numpy().data)

    def _views(self, batch: Batch) -> list[Tensor]:
        return [batch.images, condition_images(self.kind, batch)] if self.kind in IMAGE_KINDS else [batch.images]
