"""A published ResNet-18 or ResNet-34 (He et al. 2016), with its weights named as timm and torchvision name them."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)])

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (self.downsample(features) + change).relu()


class ResNet(nn.Module):
    def __init__(self, depths: Sequence[int], weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for level, depth in enumerate(depths):
            width = 64 << level
            blocks = [_Block(max(64, width // 2), width), *(_Block(width, width) for _ in range(depth - 1))]
            self.add_module(f"layer{level + 1}", nn.Sequential(*blocks))
        self.load_state_dict({name: weight for name, weight in weights.items() if not name.startswith("fc.")})

    def maps(self, images: Tensor) -> list[Tensor]:
        """The first three feature maps, which see texture and edges."""
        return list(islice(self._levels(images), 3))

    def embed(self, images: Tensor) -> Tensor:
        return list(self._levels(images))[-1].mean((2, 3))

    def _levels(self, images: Tensor) -> Iterator[Tensor]:
        yield (features := self.bn1(self.conv1(images.contiguous(memory_format=torch.channels_last))).relu())
        features = nn.functional.max_pool2d(features, 3, 2, 1)
        for level in range(1, 5):
            yield (features := self.get_submodule(f"layer{level}")(features))
