"""A split's images as the first stage's codes, which are computed once and kept under `LEHR_CACHE`."""

from dataclasses import dataclass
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


@dataclass
class CodeSet:
    path: Path
    originals: ImageSet
    kind: Kind
    code_count: int
    with_images: int

    @classmethod
    def of(cls, images: ImageSet, stage: VQVAE, kind: Kind, with_images: int = 0) -> "CodeSet":
        @torch.no_grad()
        def fill(folder: Path) -> None:
            with (folder / "codes").open("wb") as file:
                for start in range(0, len(images), size := max(1, _PIXELS_AT_ONCE // images.info.size**2)):
                    batch = images[torch.arange(start, min(start + size, len(images)))]
                    views = [batch.images, condition_images(kind, batch)] if kind in IMAGE_KINDS else [batch.images]
                    file.write(
                        torch.cat([stage.encode(view.to(stage.device)) for view in views], 1).int().cpu().numpy().data
                    )

        weights = (weight.cpu() for weight in stage.state_dict().values())
        key = fingerprint(images.info.content, images.rows, kind * (kind in IMAGE_KINDS), stage.settings, *weights)
        return cls(cached_folder("codes", key, fill) / "codes", images, kind, stage.side**2, with_images)

    def __len__(self) -> int:
        return len(self.originals)

    def __getitem__(self, indices: Tensor) -> CodeBatch:
        stored = torch.from_numpy(np.memmap(self.path, np.int32, "r").reshape(len(self), -1)[indices.numpy()]).long()
        codes, condition = stored.tensor_split([self.code_count], dim=1)
        if self.kind not in IMAGE_KINDS:
            condition = self.originals.conditions(indices)[self.kind == "vector"]
        early = indices[indices < self.with_images]
        return CodeBatch(codes, condition, self.originals[early].images if len(early) else torch.empty(0))
