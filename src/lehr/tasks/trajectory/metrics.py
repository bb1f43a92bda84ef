"""How forecasts are measured."""

import math

import torch
from torch import Tensor

from lehr.core import streams
from lehr.tasks.trajectory.network import Forecast

COLLISION_METRES = 0.2
_LOWEST_LOG_DENSITY = -20


def collisions(path: Tensor, others: Tensor, distance: float = COLLISION_METRES) -> Tensor:
    """(batch,) whether a (batch, steps, 2) path passes close to one of the (batch, people, steps, 2) others."""
    return ((others - path[:, None]).square().sum(3) < distance**2).flatten(1).any(1)


def draw(forecast: Forecast, count: int) -> Tensor:
    """(batch, count, predicted, 2) samples. All windows use the same draws, so that batching changes nothing."""
    return _placed(forecast, torch.randn(count, *forecast.means.shape[2:], generator=streams.generator("kde")))


def _placed(forecast: Forecast, noise: Tensor) -> Tensor:
    """(count, steps, 2) standard normal points in classes that are evenly spaced quantiles of the prior."""
    device, count = forecast.means.device, len(noise)
    quantiles = ((torch.arange(count, device=device) + 0.5) / count).repeat(len(forecast.means), 1)
    classes = torch.searchsorted(forecast.log_prior.exp().cumsum(1), quantiles).clamp(max=forecast.means.shape[1] - 1)
    rows = torch.arange(len(classes), device=device)[:, None]
    return forecast.means[rows, classes] + forecast.deviations[rows, classes] * noise.to(device)


def smallest_region(forecast: Forecast, truth: Tensor, count: int) -> Tensor:
    """(batch,) the probability of the smallest region that holds the (batch, 2) truth at the last step.

    That is the mixture's mass where it is denser than at the truth. The `count` points that measure it are a Kronecker
    sequence, since the error of one random draw would be shared by all windows.
    """
    last = forecast._replace(means=forecast.means[:, :, -1:], deviations=forecast.deviations[:, :, -1:])
    mass, turn = (torch.arange(0.5, count) * step % 1 for step in ((5**0.5 - 1) / 2, 2**0.5 - 1))
    noise = torch.view_as_real(torch.polar((-2 * (-mass).log1p()).sqrt(), 2 * math.pi * turn))
    points = torch.cat([truth[:, None], _placed(last, noise[:, None])[:, :, 0]], dim=1)
    x, y = ((points[:, None, :, axis] - last.means[..., axis]) / last.deviations[..., axis] for axis in (0, 1))
    log_densities = (last.log_prior[..., None] - last.deviations.log().sum(3) - (x * x + y * y) / 2).logsumexp(1)
    return (log_densities[:, 1:] > log_densities[:, :1]).float().mean(1)


def kde_nll(samples: Tensor, truth: Tensor) -> Tensor:
    """(batch,) −log density of the truth under a Gaussian KDE at each step, with Scott's bandwidth, over steps.

    As in Ivanovic and Pavone (2019), a step's log density counts as no less than −20.
    """
    count = samples.shape[1]
    x, y = (samples - truth[:, None]).permute(3, 0, 2, 1).contiguous()
    centred_x, centred_y = x - x.mean(2, keepdim=True), y - y.mean(2, keepdim=True)
    pairs = ((centred_x, centred_x), (centred_x, centred_y), (centred_y, centred_y))
    xx, xy, yy = ((a * b).sum(2, keepdim=True) / (count - 1) * count ** (-1 / 3) for a, b in pairs)
    determinant = (xx * yy - xy * xy).clamp(min=1e-20)
    exponents = (x * (yy * x - 2 * xy * y) + xx * y * y) / (-2 * determinant)
    log_densities = (
        exponents.clamp(min=-80).logsumexp(2) - math.log(2 * math.pi * count) - determinant[..., 0].log() / 2
    )
    return -log_densities.clamp(min=_LOWEST_LOG_DENSITY).mean(1)
