"""A counting baseline for the codes, and a measure of samples that needs no pretrained network."""

import torch
from torch import Tensor, nn

_MOST_CONTEXTS = 1024
_FEATURE_SIDE = 14


class CountingBaseline(nn.Module):
    """The mean of three smoothed frequency tables: a code given its place, its left and its upper neighbour."""

    counts: Tensor

    def __init__(self, codebook_size: int, side: int) -> None:
        super().__init__()
        self.side, self.contexts = side, min(codebook_size, _MOST_CONTEXTS)
        self.register_buffer("counts", torch.zeros(side**2 + 2 * self.contexts, codebook_size, dtype=torch.int32))

    def add(self, codes: Tensor) -> None:
        self.counts.index_put_((self._rows(codes), codes), self.counts.new_ones(()), accumulate=True)

    def losses(self, codes: Tensor) -> Tensor:
        rows = self._rows(codes)
        return -((self.counts[rows, codes] + 1 / self.counts.shape[1]) / (self.counts.sum(1)[rows] + 1)).mean(0).log()

    def _rows(self, codes: Tensor) -> Tensor:
        """(3, batch, length). At an edge, the place stands in for the missing neighbour."""
        places = torch.arange(self.side**2, device=codes.device).expand_as(codes)
        contexts = self.side**2 + codes % self.contexts
        left = contexts.roll(1, 1).where(places % self.side > 0, places)
        above = (contexts.roll(self.side, 1) + self.contexts).where(places >= self.side, places)
        return torch.stack([places, left, above])


def pixel_moments(images: Tensor) -> Tensor:
    """Σ x xᵀ over images, for x = (1, the pixels of the image shrunk to at most 14 × 14)."""
    images = images.cpu()  # MPS has neither float64 nor pooling to any size
    pixels = nn.functional.adaptive_avg_pool2d(images, min(_FEATURE_SIDE, images.shape[-1])).flatten(1).double()
    features = nn.functional.pad(pixels, (1, 0), value=1)
    return features.T @ features


def frechet_distance(moments: Tensor, other_moments: Tensor) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2 (Σ₁Σ₂)^½) between Gaussians with these `pixel_moments`."""
    (mean, covariance), (other_mean, other_covariance) = _gaussian(moments), _gaussian(other_moments)
    values, vectors = torch.linalg.eigh(covariance)
    root = vectors * values.clamp(min=0).sqrt()
    shared = torch.linalg.eigvalsh(root.T @ other_covariance @ root).clamp(min=0).sqrt().sum()
    return float((mean - other_mean).square().sum() + covariance.trace() + other_covariance.trace() - 2 * shared)


def _gaussian(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean = moments[0, 1:] / moments[0, 0]
    return mean, moments[1:, 1:] / moments[0, 0] - mean.outer(mean)
