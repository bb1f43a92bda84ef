"""The forecasting network: p(z | past) over a few classes, and for each a Gaussian at every future step."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lehr.tasks.trajectory.motion import backward_velocities, rotations, turned
from lehr.tasks.trajectory.windows import Past

_LEAST_DEVIATION = 0.02  # metres


class Forecast(NamedTuple):
    """In each person's own frame: at the origin, heading along x.

    Attributes:
        means, deviations: (batch, classes, predicted, 2).
        log_prior: (batch, classes).
        rotation: (batch, 2, 2), from the world's axes to that frame.
    """

    means: Tensor
    deviations: Tensor
    log_prior: Tensor
    rotation: Tensor
    context: Tensor

    def in_world(self) -> Tensor:
        return turned(self.means, self.rotation.mT)

    def log_densities(self, future: Tensor) -> Tensor:
        """(batch, classes, predicted) of the (batch, predicted, 2) future, given in the person's frame."""
        return (
            torch.distributions.Normal(self.means, self.deviations, validate_args=False)
            .log_prob(future[:, None])
            .sum(3)
        )


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers)


class ForecastNetwork(nn.Module):
    def __init__(self, observed: int, predicted: int, classes: int, hidden: int, width: int) -> None:
        super().__init__()
        self.predicted, self.classes = predicted, classes
        # Unseen steps are fed as zeros with a flag, so the present is always the last output and nothing is packed.
        self.history = nn.LSTM(6, hidden, batch_first=True)
        self.neighbour = mlp(10, hidden, hidden)
        self.trunk = mlp(2 * hidden + 2 * observed, width, width)
        self.prior = nn.Linear(width, classes)
        self.velocity_changes = nn.Linear(width, classes * predicted * 2)
        self.spread = nn.Linear(width, classes * 4)

    def forward(self, past: Past) -> Forecast:
        rotation, has_heading = rotations(past)
        positions = turned(past.positions, rotation)
        velocities, has_velocity = backward_velocities(positions, past.seen)
        own, latest = velocities[:, 0], velocities[:, 0, -1:]
        flags = torch.stack([past.seen[:, 0], has_velocity[:, 0]], dim=2)
        with torch.autocast(own.device.type, enabled=False):  # not every CPU has a bfloat16 LSTM
            history = self.history(torch.cat([positions[:, 0] / 2, 3 * own, flags], dim=2))[0][:, -1]
        wobble = 8 * (own - latest) * has_velocity[:, 0, :, None]
        crowd = self._crowd(positions[:, 1:, -1], velocities[:, 1:], has_velocity[:, 1:], past.seen[:, 1:, -1], latest)
        context = self.trunk(torch.cat([history, crowd, wobble.flatten(1)], dim=1))

        changes = self.velocity_changes(context).float().view(-1, self.classes, self.predicted, 2) / 4
        # With no heading, any forecast but standing still would depend on the world's axes.
        means = (latest[:, None] + changes).cumsum(2) * has_heading[:, None, None, None]
        scale, growth = self.spread(context).float().view(-1, self.classes, 1, 2, 2).unbind(3)
        elapsed = torch.arange(1, self.predicted + 1, device=own.device)[:, None] / self.predicted
        log_deviations = scale - 1 + (1 + growth) * elapsed.log()
        log_deviations = log_deviations.where(has_heading[:, None, None, None], log_deviations.mean(3, keepdim=True))
        deviations = _LEAST_DEVIATION + log_deviations.clamp(max=5).exp()
        return Forecast(means, deviations, self.prior(context).float().log_softmax(1), rotation, context)

    def _crowd(self, places: Tensor, velocities: Tensor, has_velocity: Tensor, present: Tensor, own: Tensor) -> Tensor:
        """The largest of each feature over the neighbours; an absent one contributes nothing."""
        latest, known = velocities[:, :, -1], has_velocity[:, :, -1:]
        usual = velocities.sum(2) / has_velocity.sum(2, keepdim=True).clamp(min=1)
        closeness = 1 / (0.5 + places.norm(dim=2, keepdim=True))
        features = self.neighbour(
            torch.cat([places / 2, 3 * latest, 3 * usual, 3 * (latest - own), closeness, known], 2)
        )
        return nn.functional.pad(features * present[..., None], (0, 0, 0, 1)).max(1).values


class Posterior(nn.Module):
    """q(z | past, future), for training: each class's likelihood of the future, with a learnt correction."""

    def __init__(self, predicted: int, classes: int, hidden: int, width: int) -> None:
        super().__init__()
        self.correction = nn.Sequential(mlp(width + 2 * predicted, hidden), nn.Linear(hidden, classes))

    def forward(self, context: Tensor, future: Tensor, log_likelihoods: Tensor) -> Tensor:
        correction = self.correction(torch.cat([context, future.flatten(1) / 4], dim=1)).float()
        return (log_likelihoods.detach() + correction).log_softmax(1)
