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
    """`recording` has its frames as they were read. `shape` is the run's, with this file's steps and scale."""

    path: Path
    recording: Recording
    frames: np.ndarray
    frame_step: float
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
    if source.fps and source.frame_step and run.step_seconds:
        raise InputError("give frame_step or fps, not both.")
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
    scale = source.scale or scales.scale_beside(run, [steps], prefix="")
    seconds = frame_step / source.fps if source.fps else run.step_seconds
    shape = replace(run, scale=scale, radius=run.radius * (scale / run.scale), step_seconds=seconds)
    return Query(source.path, recording, frames, frame_step, shape)


def _recording(source: Input, run: Tracks) -> Recording:
    """A unit that is given takes the place of the run's homography, and the other way round. `px` goes with either."""
    options = TableOptions(**(run.table_options or {}))
    options = replace(options, columns=source.columns or options.columns)
    matrix = read_homography(source.homography or (run.homography if source.unit in (None, "px") else None))
    unit = source.unit or (run.unit if matrix is None else None)
    column = source.class_column if source.class_column is not None or not run.kinds else run.class_column
    return read_recording(source.path, options, unit, column, matrix)


def _frames(recording: Recording, frame: float | list[float] | Literal["all"] | None, path: Path) -> np.ndarray:
    known = np.unique(recording.times)
    if frame is None or frame == "all":
        return known if frame else known[-1:]
    if len(wanted := np.unique(frame)) == 0:
        raise InputError("frame=[] names no frame.")
    for missing in np.setdiff1d(wanted, known)[:1]:
        place = int(np.searchsorted(known, missing))
        beside = " and ".join(f"{each:.15g}" for each in known[max(0, place - 1) : place + 1])
        raise InputError(f"nobody is in frame {missing:.15g} of {path}. The nearest frames with anyone are {beside}.")
    return wanted
