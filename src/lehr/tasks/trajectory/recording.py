"""A recording: people's positions at whole time steps, and how raw frames are put on those steps."""

from dataclasses import dataclass, replace

import numpy as np

from lehr.tasks.trajectory.homography import projected


@dataclass(frozen=True)
class Recording:
    """One row for each person and time, sorted by person and then time.

    Attributes:
        agents: (rows,) places in `ids`.
        times: (rows,) frames as they were read; after `resampled`, integer steps.
        positions: (rows, 2) in float64, which keeps millimetres at map coordinates.
        columns: which of its file's were read.
        metres_per_unit, homography: what took its file's coordinates to `positions`.
        in_pixels: whether `positions` are pixels, and not metres.
        pixel: a pixel's length in `positions`, if that is known.
        kinds: (rows,) the kind of agent, as text; empty where a row names none.
    """

    name: str
    ids: list[str]
    agents: np.ndarray
    times: np.ndarray
    positions: np.ndarray
    metres_per_unit: float = 1.0
    columns: str = ""
    homography: np.ndarray | None = None
    in_pixels: bool = False
    pixel: float | None = None
    kinds: np.ndarray | None = None

    def where(self, keep: np.ndarray) -> "Recording":
        kinds = None if self.kinds is None else self.kinds[keep]
        rows = {name: getattr(self, name)[keep] for name in ("agents", "times", "positions")}
        return replace(self, **rows, kinds=kinds)

    def as_in_file(self, points: np.ndarray) -> np.ndarray:
        """(…, 2) points in its file's coordinates."""
        if self.homography is None:
            return points / self.metres_per_unit
        return projected(points, np.linalg.inv(self.homography))

    def moves(self) -> np.ndarray:
        """(moves, 2): each step that someone took."""
        return np.diff(self.positions, axis=0)[self.continues() & (np.diff(self.times) == 1)]

    def continues(self) -> np.ndarray:
        """(rows − 1,) whether the next row is of the same person."""
        return self.agents[1:] == self.agents[:-1]

    def longest_track(self) -> int:
        """The most steps in a row at which one person is seen."""
        breaks = np.flatnonzero(~(self.continues() & (np.diff(self.times) == 1)))
        return int(np.diff([-1, *breaks, len(self.times) - 1]).max())

    def frame_spacing(self) -> tuple[float, bool]:
        """The frames between a person's rows where none is missing, and whether that is exact."""
        gaps = np.diff(self.times)[self.continues()]
        if len(gaps) == 0:
            return 1.0, True
        multiples = gaps / gaps.min()
        if np.abs(multiples - multiples.round()).max() < 1e-4 and (multiples < 1.5).mean() > 0.05:
            return float(gaps[multiples < 1.5].mean()), True
        return float(gaps[gaps < 1.5 * np.median(gaps)].mean()), False

    def resampled(
        self,
        frame_step: float | None = None,
        ending_at_last_frame: bool = False,
        whole: tuple[float, bool] | None = None,
    ) -> "Recording":
        """Positions every `frame_step` frames; by default, at its spacing, which is `whole` if it is a part.

        A step takes the latest row at or before it, never a later one. Where frames are skipped, that row is carried
        on to the step's time at its velocity from the row before.
        """
        spacing, is_exact = whole or self.frame_spacing()
        step = frame_step or spacing
        thins_out = step > 1.01 * spacing
        slack = 1e-4 if is_exact or thins_out else 0.25  # rounded time stamps fall on both sides of a step
        elapsed = (self.times - (self.times.max() if ending_at_last_frame else self.times.min())) / step
        steps = np.ceil(elapsed - slack).astype(np.int64)
        ages = (steps - elapsed) * step
        is_latest = np.append(~self.continues() | (np.diff(steps) > 0), True)
        positions = self.positions.copy()
        if thins_out:
            late = 1 + np.flatnonzero(self.continues() & (ages[1:] > 1e-4 * step) & (np.diff(self.times) < step))
            velocities = (positions[late] - positions[late - 1]) / (self.times[late] - self.times[late - 1])[:, None]
            positions[late] += velocities * ages[late, None]
        is_fresh = ages < spacing * (0.999 if is_exact else 1.5)
        return replace(self, times=steps, positions=positions).where(is_latest & is_fresh)
