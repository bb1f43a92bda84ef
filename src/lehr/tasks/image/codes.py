"""A split's images as the first stage's codes, which are computed once and kept under `LEHR_CACHE`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lehr.core import fingerprint
from lehr.files.cache import cached_folder
from lehr.tasks.image.conditions import IMAGE_KINDS, Kind, condition_images
from lehr.tasks.image.store import ImageSet
from lehr.tasks.image.vqvae import VQVAE

_PIXELS_AT_ONCE = 2**17


class CodeBatch(NamedTuple):
    """`images` holds the real ones among the first of a split, against which samples are measured."""

    codes: Tensor
    condition: Tensor
    images: Tensor


class CodeSet:
    """Images with noise are never the same twice, so those are encoded batch by batch."""

    def __init__(self, originals: ImageSet, stage: VQVAE, kind: Kind, with_images: int = 0) -> None:
        self.originals, self.stage, self.kind, self.with_images = originals, stage, kind, with_images
        self.path = None
        if originals.noise is None and len(originals):
            key = fingerprint(originals.info.content, originals.rows, kind * (kind in IMAGE_KINDS), stage.fingerprint())
            self.path = cached_folder("codes", key, self._write) / "codes"

    def __len__(self) -> int:
        return len(self.originals)

    def __getitem__(self, indices: Tensor) -> CodeBatch:
        if self.path is None:
            rows = self._encoded(indices)
        else:
            rows = torch.from_numpy(np.memmap(self.path, np.int32, "r").reshape(len(self), -1)[indices.numpy()]).long()
        codes, condition = rows.tensor_split([self.stage.side**2], dim=1)
        if self.kind not in IMAGE_KINDS:
            condition = self.originals.conditions(indices)[self.kind == "vector"]
        early = indices[indices < self.with_images]
        return CodeBatch(codes, condition, self.originals[early].images if len(early) else torch.empty(0))

    def _write(self, folder: Path) -> None:
        with (folder / "codes").open("wb") as file:
            for indices in torch.arange(len(self)).split(max(1, _PIXELS_AT_ONCE // self.originals.info.size**2)):
                file.write(self._encoded(indices).int().numpy().data)

    @torch.no_grad()
    def _encoded(self, indices: Tensor) -> Tensor:
        """Each image's codes, then those of its condition if that is an image."""
        batch = self.originals[indices]
        views = [batch.images, condition_images(self.kind, batch)] if self.kind in IMAGE_KINDS else [batch.images]
        return torch.cat([self.stage.encode(view.to(self.stage.device)) for view in views], dim=1).cpu()
