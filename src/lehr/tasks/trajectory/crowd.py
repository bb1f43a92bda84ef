"""A synthetic crowd: people cross a square by way of a point in it, and step aside for each other."""

import numpy as np

from lehr.tasks.trajectory.recording import Recording

_STEP_SECONDS = 0.4
_HALF_WIDTH = 8.0
_PEOPLE = 12


def simulate_crowd(steps: int) -> Recording:
    """A social-force model. It uses only exactly rounded arithmetic, so that every machine gets the same crowd."""
    dice = np.random.Generator(np.random.PCG64(0))

    def directions(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-9)

    positions, velocities, goals, exits = (np.zeros((_PEOPLE, 2)) for _ in range(4))
    speeds, agents, arrivals = np.ones((_PEOPLE, 1)), np.zeros(_PEOPLE, np.int64), 0
    rows = []
    for step in range(steps):
        reached = ((goals - positions) ** 2).sum(1) < 1
        for i in np.flatnonzero(reached & (goals == exits).all(1)):
            entrance, turn, way_out = 2 * dice.random((3, 2)) - 1
            positions[i], goals[i] = _HALF_WIDTH * directions(entrance), _HALF_WIDTH / 2 * turn
            exits[i], speeds[i] = _HALF_WIDTH * directions(way_out - 1.5 * directions(entrance)), 0.7 + dice.random()
            velocities[i], reached[i] = speeds[i] * directions(goals[i] - positions[i]), False
            agents[i], arrivals = arrivals, arrivals + 1
        goals[reached] = exits[reached]
        apart = (positions + velocities)[:, None] - (positions + velocities)[None]  # a second from now
        push = directions(apart) / (1 + 2 * (apart * apart).sum(2, keepdims=True)) ** 2
        wanted = speeds * directions(goals - positions) + 0.3 * (dice.random((_PEOPLE, 2)) - 0.5)
        velocities += _STEP_SECONDS * (wanted - velocities + 1.2 * push.sum(1))
        positions = (positions + _STEP_SECONDS * velocities).round(3)
        rows.append(np.column_stack([agents, np.full(_PEOPLE, step), positions]))
    table = np.concatenate(rows)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    ids = [str(agent) for agent in range(arrivals)]
    return Recording("synthetic crowd", ids, table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2:])
