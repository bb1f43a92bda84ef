"""Velocities and headings from the observed steps alone, and the training augmentations."""

import torch
from torch import Tensor

from lehr.tasks.trajectory.windows import Past

_STILL_METRES = 1e-3


def backward_velocities(positions: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Each seen step's velocity since the one seen before it in the window, and whether there is such a step.

    Args:
        positions: (…, steps, 2).
        seen: (…, steps).
    """
    steps = torch.arange(seen.shape[-1], device=seen.device)
    latest_seen = steps.where(seen, -1).cummax(-1).values
    before = torch.nn.functional.pad(latest_seen[..., :-1], (1, 0), value=-1)
    known = seen & (before >= 0)
    earlier = positions.gather(-2, before.clamp(min=0)[..., None].expand_as(positions))
    return (positions - earlier) * (known / (steps - before))[..., None], known


def constant_velocity(past: Past, steps: int) -> Tensor:
    """(batch, steps, 2): going on as in the latest observed step."""
    velocity = backward_velocities(past.positions[:, 0], past.seen[:, 0])[0][:, -1:]
    return velocity * torch.arange(1, steps + 1, device=velocity.device)[:, None]


def closest_approach(places: Tensor, velocities: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """When, within `steps`, others at these relative places and velocities come nearest, and where they then are."""
    when = -(places * velocities).sum(-1, keepdim=True) / (velocities.square().sum(-1, keepdim=True) + 1e-3)
    when = when.clamp(0, steps)
    return when, places + when * velocities


def rotations(past: Past) -> tuple[Tensor, Tensor]:
    """(batch, 2, 2) matrices that turn each person's heading onto the x axis, and whether there is a heading.

    It is the direction from the latest different position or, for one who has stood still, to the nearest neighbour.
    """
    clues = torch.cat([-past.positions[:, 0].flip(1), past.positions[:, 1:, -1]], dim=1)
    is_clear = clues.square().sum(2) > _STILL_METRES**2
    has_heading = is_clear.any(1)
    first = is_clear.byte().argmax(1)[:, None, None].expand(-1, 1, 2)
    cos, sin = torch.nn.functional.normalize(clues.gather(1, first)[:, 0]).unbind(1)
    cos, sin = cos.where(has_heading, 1), sin.where(has_heading, 0)
    return torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2), has_heading


def turned(points: Tensor, matrices: Tensor) -> Tensor:
    """(batch, …, 2) points, each batch row times its matrix. Never in bfloat16, which would cost centimetres."""
    with torch.autocast(points.device.type, enabled=False):
        return (points.float().flatten(1, -2) @ matrices).view_as(points)


def augmented(past: Past, future: Tensor, speed_range: float, noise: float, shortening: float) -> tuple[Past, Tensor]:
    """Each window mirrored or not, and rescaled by up to `speed_range` either way.

    Half get position noise with a deviation of up to `noise`. A share `shortening` start late and have gaps.
    """
    count, _, observed, _ = past.positions.shape
    scale, mirror, jitter, cut, start = torch.rand(5, count, 1, device=future.device)
    factors = speed_range ** (2 * scale - 1) * torch.cat([torch.ones_like(mirror), 1 - 2 * (mirror < 0.5)], dim=1)
    positions, seen = past.positions * factors[:, None, None], past.seen.clone()
    shake = torch.randn(count, observed, 2, device=future.device) * (noise * (2 * jitter - 1).relu())[:, None]
    positions[:, 0] += shake
    steps = torch.arange(observed - 1, device=future.device)
    is_lost = (steps < start * observed - 0.5) | (torch.rand(count, observed - 1, device=future.device) < 0.15)
    seen[:, 0, :-1] &= ~(is_lost & (cut < shortening))
    present = shake[:, -1:]
    return Past((positions - present[:, None]) * seen[..., None], seen), future * factors[:, None] - present


def thinned(past: Past, share: float) -> Past:
    """With each neighbour left out at this rate."""
    stays = torch.rand(*past.seen.shape[:2], 1, device=past.seen.device) >= share
    stays[:, 0] = True
    return Past(past.positions * stays[..., None], past.seen & stays)
