"""A counting baseline for the codes, and measures of samples, in pixels or in a network's features."""

import torch
from torch import Tensor, nn

from lehr.tasks.image.store import ImageSet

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
    """The Fréchet distance between Gaussians with these `pixel_moments`."""
    return _frechet(_gaussian(moments), _gaussian(other_moments))


def _frechet(one: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2 (Σ₁Σ₂)^½)."""
    (mean, covariance), (other_mean, other_covariance) = one, other
    values, vectors = torch.linalg.eigh(covariance)
    root = vectors * values.clamp(min=0).sqrt()
    shared = torch.linalg.eigvalsh(root.T @ other_covariance @ root).clamp(min=0).sqrt().sum()
    return float((mean - other_mean).square().sum() + covariance.trace() + other_covariance.trace() - 2 * shared)


def _gaussian(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean = moments[0, 1:] / moments[0, 0]
    return mean, moments[1:, 1:] / moments[0, 0] - mean.outer(mean)


def feature_distance(features: Tensor, others: Tensor) -> float:
    """The Fréchet distance between two sets of (n, features), with unbiased covariances, as FID has them."""
    return _frechet(
        *((each.mean(0), each.T.cov().view(each.shape[1], -1)) for each in (features.double(), others.double()))
    )


def coverage(features: Tensor, by: Tensor, neighbours: int = 3) -> float:
    """The share of `features` that are as near to one of `by` as that one's third nearest neighbour is.

    Precision is the coverage of made images by real ones, and recall the reverse (Kynkäänniemi et al. 2019).
    """
    rank = min(neighbours + 1, len(by))
    radii = torch.cat([torch.cdist(part, by).kthvalue(rank).values for part in by.split(512)])
    return sum(int((torch.cdist(part, by) <= radii).any(1).sum()) for part in features.split(512)) / len(features)


def linear_discriminant(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weight and bias that tell Gaussian classes with one covariance apart, which is shrunk a little."""
    members = nn.functional.one_hot(labels, classes).double()
    means = members.T @ features.double() / members.sum(0).clamp(min=1)[:, None]
    covariance = (features - means[labels]).T @ (features - means[labels]) / len(features)
    covariance.diagonal().add_(0.01 * covariance.diagonal().mean() + 1e-12)
    weight = torch.linalg.solve(covariance, means.T).T
    return weight, members.mean(0).log() - (weight * means).sum(1) / 2


def nearest_images(images: Tensor, among: ImageSet) -> Tensor:
    """For each image, the one whose pixels differ from its own by the least sum of squares."""
    best, distances = images.clone(), torch.full((len(images),), torch.inf)
    for indices in torch.arange(len(among)).split(max(1, 2**22 // images[0].numel())):
        candidates = among[indices].clean
        nearest = torch.cdist(images.flatten(1), candidates.flatten(1)).min(1)
        is_nearer = nearest.values < distances
        best[is_nearer], distances[is_nearer] = candidates[nearest.indices[is_nearer]], nearest.values[is_nearer]
    return best
