"""What `lehr predict` is asked: a file of tracks, and the frames to forecast from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from lehr.errors import InputError
from lehr.files.rows import TableOptions
from lehr.tasks.trajectory import kinds, scales
from lehr.tasks.trajectory.homography import Homography, read_homography
from lehr.tasks.trajectory.reading import read_recording
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Tracks

_USUAL_STEP_SECONDS = 0.4


@dataclass(frozen=True)
class Input:
    """A file, and the options that replace the run's own."""

    path: Path
    frame_step: float | None
    fps: float | None
    unit: str | float | None
    columns: list[int | str] | None
    homography: Homography | None
    class_column: int | str | None
    scale: float | None


@dataclass(frozen=True)
class Query:
    """`recording` has its frames as they were read. `shape` is the run's, with this file's scale.

    Attributes:
        is_timed: whether the `seconds` of a step are known, and not just taken to be as in training.
    """

    path: Path
    recording: Recording
    frames: np.ndarray
    frame_step: float
    seconds: float
    is_timed: bool
    shape: Tracks

    def moments(self) -> Iterator[tuple[float, Recording]]:
        """Each frame, with the observed steps of everyone who is in it. The present is step 0."""
        order, spacing = np.argsort(self.recording.times, kind="stable"), self.recording.frame_spacing()
        times, reach = self.recording.times[order], (self.shape.observed + 2) * self.frame_step
        for frame in self.frames.tolist():
            start, end = np.searchsorted(times, [frame - reach, frame], side="right")
            recent = self.recording.where(np.sort(order[start:end]))
            present = recent.agents[recent.times == frame]
            steps = recent.resampled(self.frame_step, ending_at_last_frame=True, whole=spacing)
            yield frame, steps.where((steps.times > -self.shape.observed) & np.isin(steps.agents, present))


def read(source: Input, run: Tracks, frame: float | list[float] | Literal["all"] | None) -> Query:
    if source.class_column is not None and not run.kinds:
        raise InputError("class_column has no part here, since this run was trained without classes.")
    recording = _recording(source, run)
    frames = _frames(recording, frame, source.path)
    recording = recording.where(recording.times <= frames[-1])
    kinds.warn_of_new([recording], run.kinds)

    by_fps = source.fps and run.step_seconds and source.fps * run.step_seconds
    frame_step = source.frame_step or by_fps or run.frame_step or recording.frame_spacing()[0]
    steps = recording.resampled(frame_step, ending_at_last_frame=True)
    scales.warn_of_odd_pace(steps, prefix="")
    if len(frames) > 1 and not source.scale and recording.in_pixels != run.in_pixels:
        raise InputError(
            "only one of the run and the input is in pixels, and a scale from the input's pace would let early "
            "forecasts depend on later frames.\n"
            f"Give it outright. By the whole input, scale={scales.scale_by_pace([steps]):.4g}."
        )
    scale = source.scale or scales.scale_beside(run, [steps], prefix="")
    seconds = frame_step / source.fps if source.fps else run.step_seconds or _USUAL_STEP_SECONDS
    is_timed = bool(source.fps or (run.step_seconds and frame_step == run.frame_step))
    shape = replace(run, scale=scale, radius=run.radius * (scale / run.scale))
    return Query(source.path, recording, frames, frame_step, seconds, is_timed, shape)


def _recording(source: Input, run: Tracks) -> Recording:
    """Read the input with the run's options, where it has none of its own.

    A unit that is given takes the place of the run's homography, and the other way round. `px` goes with either.
    """
    options = TableOptions(**(run.table_options or {}))
    options = replace(options, columns=source.columns or options.columns)
    matrix = read_homography(source.homography or (run.homography if source.unit in (None, "px") else None))
    unit = source.unit or (run.unit if matrix is None or run.unit == "px" else None)
    column = source.class_column if source.class_column is not None or not run.kinds else run.class_column
    return read_recording(source.path, options, unit, column, matrix, "px" if run.in_pixels else "m")


def _frames(recording: Recording, frame: float | list[float] | Literal["all"] | None, path: Path) -> np.ndarray:
    known = np.unique(recording.times)
    if frame is None or frame == "all":
        return known if frame else known[-1:]
    if len(wanted := np.unique(frame)) == 0:
        raise InputError("frame=[] names no frame.")
    for missing in np.setdiff1d(wanted, known)[:1]:
        place = int(np.searchsorted(known, missing))
        beside = ", ".join(f"{each:.15g}" for each in known[max(0, place - 1) : place + 1])
        raise InputError(f"nobody is in frame {missing:.15g} of {path}. The nearest with anyone: {beside}.")
    return wanted
