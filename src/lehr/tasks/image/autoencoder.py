"""The convolutional encoder and decoder. Each halving of the side is one strided convolution."""

from itertools import pairwise

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


def _widths(channels: int, width: int, halvings: int) -> list[int]:
    return [channels, *(max(1, width // 2) if level < halvings - 1 else width for level in range(halvings))]


def encoder(channels: int, width: int, halvings: int, blocks: int, code_dim: int) -> nn.Sequential:
    pairs = pairwise(_widths(channels, width, halvings))
    down = [layer for pair in pairs for layer in (nn.Conv2d(*pair, 4, stride=2, padding=1), nn.ReLU())][:-1]
    return nn.Sequential(*down, *(Residual(width) for _ in range(blocks)), nn.ReLU(), nn.Conv2d(width, code_dim, 1))


def decoder(channels: int, width: int, halvings: int, blocks: int, code_dim: int) -> nn.Sequential:
    pairs = pairwise(reversed(_widths(channels, width, halvings)))
    up = [layer for pair in pairs for layer in (nn.ReLU(), nn.ConvTranspose2d(*pair, 4, stride=2, padding=1))]
    return nn.Sequential(nn.Conv2d(code_dim, width, 3, padding=1), *(Residual(width) for _ in range(blocks)), *up)
