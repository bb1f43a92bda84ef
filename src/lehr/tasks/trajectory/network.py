"""The forecasting network: p(z | past) over a few classes, and for each a Gaussian at every future step."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lehr.tasks.trajectory.motion import backward_velocities, closest_approach, rotations, turned
from lehr.tasks.trajectory.windows import Past, Tracks

_LEAST_DEVIATION = 0.02  # metres


class Forecast(NamedTuple):
    """Each latent class's Gaussian path, in the person's own frame: at the origin, heading along x.

    Attributes:
        means, deviations: (batch, classes, predicted, 2).
        log_prior: (batch, classes).
        rotation: (batch, 2, 2), from the world's axes to that frame.
        context: (batch, width), the encoding of the past, which the posterior reads too.
    """

    means: Tensor
    deviations: Tensor
    log_prior: Tensor
    rotation: Tensor
    context: Tensor

    def in_world(self) -> Tensor:
        return turned(self.means, self.rotation.mT)

    def scaled(self, factor: float) -> "Forecast":
        return self._replace(means=self.means * factor, deviations=self.deviations * factor)

    def log_densities(self, future: Tensor) -> Tensor:
        """(batch, classes, predicted) of the (batch, predicted, 2) future, given in the person's frame."""
        normal = torch.distributions.Normal(self.means, self.deviations, validate_args=False)
        return normal.log_prob(future[:, None]).sum(3)


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers)


class ForecastNetwork(nn.Module):
    """From a past to a `Forecast`. Its lengths are a walker's metres, whatever the data's unit; see `Tracks.scale`."""

    def __init__(self, data: Tracks, classes: int, hidden: int, width: int, heads: int, central: bool) -> None:
        super().__init__()
        self.predicted, self.classes, self.central = data.predicted, classes, central
        # Unseen steps are fed as zeros with a flag, so the present is always the last output and nothing is packed.
        self.history = nn.LSTM(6, hidden, batch_first=True)
        self.neighbour = mlp(18 if heads else 10, hidden, hidden)
        self.trunk = mlp(2 * hidden + 2 * data.observed, width, width)
        self.prior = nn.Linear(width, classes)
        self.velocity_changes = nn.Linear(width, classes * data.predicted * 2)
        self.spread = nn.Linear(width, classes * 4)
        self.attention = nn.Linear(hidden, heads) if heads else None
        # A row says what a kind of agent does to its own history, and to its features as a neighbour.
        self.kinds = nn.Embedding(1 + len(data.kinds), 2 * hidden) if data.kinds else None
        if self.kinds:
            nn.init.zeros_(self.kinds.weight)

    def forward(self, past: Past, kinds: Tensor | None = None) -> Forecast:
        rotation, has_heading = rotations(past)
        positions = turned(past.positions, rotation)
        velocities, has_velocity = backward_velocities(positions, past.seen)
        own, latest = velocities[:, 0], velocities[:, 0, -1:]
        flags = torch.stack([past.seen[:, 0], has_velocity[:, 0]], dim=2)
        with torch.autocast(own.device.type, enabled=False):  # not every CPU has a bfloat16 LSTM
            history = self.history(torch.cat([positions[:, 0] / 2, 3 * own, flags], dim=2))[0][:, -1]
        wobble = 8 * (own - latest) * has_velocity[:, 0, :, None]
        others = self.neighbour[0](self._neighbours(positions[:, 1:, -1], velocities, has_velocity))
        if self.kinds:
            as_self, as_other = self.kinds(past.seen[..., 0].long() * 0 if kinds is None else kinds).chunk(2, dim=2)
            history, others = history + as_self[:, 0], others + as_other[:, 1:]
        crowd = self._pooled(self.neighbour[1:](others), past.seen[:, 1:, -1:])
        context = self.trunk(torch.cat([history, crowd, wobble.flatten(1)], dim=1))

        changes = self.velocity_changes(context).float().view(-1, self.classes, self.predicted, 2) / 4
        logits = self.prior(context).float()
        if self.central:  # class 0 is always the likeliest, and the others are departures from it
            changes = torch.cat([changes[:, :1], changes[:, :1].detach() + changes[:, 1:]], dim=1)
            lead = logits.amax(1, keepdim=True) if self.classes == 1 else logits[:, 1:].amax(1, keepdim=True)
            logits = torch.cat([lead + nn.functional.softplus(logits[:, :1]), logits[:, 1:]], dim=1)
        # With no heading, any forecast but standing still would depend on the world's axes.
        means = (latest[:, None] + changes).cumsum(2) * has_heading[:, None, None, None]
        return Forecast(means, self._deviations(context, has_heading), logits.log_softmax(1), rotation, context)

    def _neighbours(self, places: Tensor, velocities: Tensor, has_velocity: Tensor) -> Tensor:
        """(batch, neighbours, features): where each is, how it moves and, for attention, what it is to the person."""
        own, theirs, known = velocities[:, :1], velocities[:, 1:], has_velocity[:, 1:]
        latest, relative = theirs[:, :, -1], theirs[:, :, -1] - own[:, :, -1]
        usual = theirs.sum(2) / known.sum(2, keepdim=True).clamp(min=1)
        features = [places / 2, 3 * latest, 3 * usual, 3 * relative, 1 / (0.5 + _length(places)), known[:, :, -1:]]
        if self.attention:
            when, where = closest_approach(places, relative, self.predicted)
            features += [when / 6, where / (0.5 + _length(where)), 1 / (0.5 + _length(where))]
            both = known & has_velocity[:, :1]
            discord = ((theirs - own).norm(dim=3) * both).sum(2, keepdim=True) / both.sum(2, keepdim=True).clamp(min=1)
            features += [known[:, :, -1:] * 0.2 / (0.1 + discord), relative / (0.1 + _length(relative))]  # a companion
            features += [3 * _length(own[:, :, -1]).expand_as(when)]
        return torch.cat(features, dim=2)

    def _pooled(self, features: Tensor, present: Tensor) -> Tensor:
        """The neighbours' features as one vector. An absent one adds nothing, and a head may attend to nobody."""
        if not self.attention:
            return nn.functional.pad(features * present, (0, 0, 0, 1)).max(1).values
        scores = self.attention(features).float().masked_fill(~present, -torch.inf)
        weights = nn.functional.pad(scores, (0, 0, 0, 1)).softmax(1)[:, :-1]
        hidden, heads = features.shape[2], scores.shape[2]
        return (features * weights.repeat(1, 1, -(-hidden // heads))[..., :hidden]).sum(1)

    def _deviations(self, context: Tensor, has_heading: Tensor) -> Tensor:
        """The Gaussians' standard deviations, each of which grows as a power of the time ahead."""
        scale, growth = self.spread(context).float().view(-1, self.classes, 1, 2, 2).unbind(3)
        elapsed = torch.arange(1, self.predicted + 1, device=context.device)[:, None] / self.predicted
        log_deviations = scale - 1 + (1 + growth) * elapsed.log()
        log_deviations = log_deviations.where(has_heading[:, None, None, None], log_deviations.mean(3, keepdim=True))
        return _LEAST_DEVIATION + log_deviations.clamp(max=5).exp()


def _length(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=-1, keepdim=True)


class Posterior(nn.Module):
    """q(z | past, future), for training: each class's likelihood of the future, with a learnt correction."""

    def __init__(self, predicted: int, classes: int, hidden: int, width: int) -> None:
        super().__init__()
        self.correction = nn.Sequential(mlp(width + 2 * predicted, hidden), nn.Linear(hidden, classes))

    def forward(self, context: Tensor, future: Tensor, log_likelihoods: Tensor) -> Tensor:
        correction = self.correction(torch.cat([context, future.flatten(1) / 4], dim=1)).float()
        return (log_likelihoods.detach() + correction).log_softmax(1)
