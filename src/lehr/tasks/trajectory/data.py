"""Sources of tracks: a user's files, the synthetic crowd, and ETH/UCY."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from lehr.core import HeldOutFraction, Splits
from lehr.core.data import SPLITS
from lehr.errors import InputError
from lehr.files.downloads import github_file
from lehr.files.folders import files_at, name_unused
from lehr.files.rows import TableOptions
from lehr.files.splits import by_split
from lehr.tasks.trajectory.background import Background, Extent
from lehr.tasks.trajectory.crowd import simulate_crowd
from lehr.tasks.trajectory.homography import Homography, read_homography
from lehr.tasks.trajectory.reading import Unit, read_recording
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.scales import warn_of_odd_pace
from lehr.tasks.trajectory.splitting import Parts, TrackData, moves_in
from lehr.tasks.trajectory.windows import Tracks

_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".ndjson", ".jsonl", ".xlsx", ".parquet")


class SyntheticCrowd(TrackData):
    source = "a synthetic crowd"

    def __init__(self, steps: Annotated[int, Field(ge=200)] = 3000, **windows: Any) -> None:
        super().__init__(**windows)
        self.steps, self.shape = steps, replace(self.shape, synthetic=True)

    def recordings(self) -> list[Recording]:
        return [simulate_crowd(self.steps)]

    def to_fold(self, recordings: list[Recording]) -> Parts:
        """Equal stretches of time stand for recordings."""
        (crowd,), count = recordings, self.cross_validation.count if self.cross_validation else 1
        stretches = crowd.times * count // self.steps
        return {"train": [replace(crowd.where(stretches == n), name=f"stretch {n}") for n in range(count)]}


class TrackFiles(TrackData):
    """One recording, or a folder of them. conf/data/tracks.yaml explains the arguments."""

    def __init__(
        self,
        path: Path,
        frame_step: PositiveFloat | None = None,
        fps: PositiveFloat | None = None,
        step_seconds: PositiveFloat = 0.4,
        unit: Unit | None = None,
        val_fraction: HeldOutFraction = 0.15,
        test_fraction: HeldOutFraction = 0.15,
        delimiter: str | None = None,
        header: bool | None = None,
        columns: list[int | str] | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
        split_names: bool | None = None,
        *,
        homography: Homography | None = None,
        class_column: int | str | None = None,
        scale: PositiveFloat | Literal["pace"] | None = None,
        background: Path | None = None,
        background_extent: Extent | None = None,
        **windows: Any,
    ) -> None:
        super().__init__(**windows)
        if frame_step and fps:
            raise InputError("give data.frame_step or data.fps, not both.")
        if step_seconds != 0.4 and not fps:
            raise InputError("data.step_seconds needs data.fps. For a column of seconds, that is 1.")
        self.path, self.val_fraction, self.test_fraction = path, val_fraction, test_fraction
        self.options = TableOptions(delimiter, header, columns, encoding, quoting)
        self.split_names, self.homography, self.scale = split_names, homography, scale
        self._usual_unit, self._as_read = "m", dict[str, Recording]()
        self.shape = replace(
            self.shape,
            frame_step=fps * step_seconds if fps else frame_step,
            step_seconds=step_seconds if fps else None,
            unit=unit,
            table_options=asdict(self.options),
            class_column=class_column,
            background=str(background) if background else None,
            background_extent=background_extent,
        )

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Leave `scale` and `class_column` off for a stored run that began without these keys."""
        as_then = {"scale": None, "class_column": None, "radius": arguments["radius"] or stored.get("radius")}
        is_older = "radius" in stored and "scale" not in stored
        return as_then if is_older and (arguments["scale"], arguments["class_column"]) == ("pace", "auto") else {}

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """Each split's files, without the homography, the background, and MOT's det/det.txt, which has no tracks."""
        beside = [
            Path(each).resolve() for each in (self.homography, self.shape.background) if isinstance(each, Path | str)
        ]
        files = [
            file
            for file in files_at(self.path, _SUFFIXES)
            if (file.parts[-2:] != ("det", "det.txt") and file.resolve() not in beside) or file == self.path
        ]
        found = by_split(self.path, files, self.split_names)
        if not found:
            raise InputError(f"data.path={self.path} has no files of tracks.")
        inside = [
            self.path / each.relative_to(top) for each in beside if each.is_relative_to(top := self.path.resolve())
        ]
        name_unused(self.path, [*inside, *(file for paths in found.values() for file in paths)])
        return found

    def names_its_test(self) -> bool:
        return "test" in self.files

    def to_fold(self, recordings: list[Recording]) -> Parts:
        return self._named(recordings) if type(self).parts is TrackFiles.parts else self.parts(recordings)

    def _named(self, recordings: list[Recording]) -> Parts:
        paths = sorted((file, split) for split, files in self.files.items() for file in files)
        parts = {
            split: [each for each, (_, own) in zip(recordings, paths, strict=True) if own == split]
            for split in self.files
        }
        # ETH/UCY has a folder for each scene, with its own split of the same recordings.
        if len({file.parent.parent for file in self.files.get("test", ())}) > 1:
            train, test = (
                {move for each in parts.get(name, ()) for move in moves_in(each)} for name in ("train", "test")
            )
            if 2 * len(train & test) > len(test):
                raise InputError(f"{self.path} holds several splits of the same recordings. Name one of its folders.")
        return parts

    def parts(self, recordings: list[Recording]) -> Parts:
        parts = self._named(recordings)
        fractions = {"val": self.val_fraction, "test": self.test_fraction}
        if (missing := {name: share for name, share in fractions.items() if name not in parts}) and "train" in parts:
            parts |= self.held_out(parts["train"], missing)
        else:
            self.way_of_splitting = "It has"
        return {split: parts.get(split, []) for split in SPLITS}

    def load(self) -> Splits[Tracks]:
        if "train" not in self.files:
            raise InputError(f"every file in {self.path} is named as held out. If none is, set data.split_names=false.")
        splits = super().load()
        Background.under(self.shape, [*self._as_read.values()])  # to be refused now, if at all
        return splits

    def load_for(self, info: Tracks) -> Splits[Tracks]:
        self._usual_unit = "px" if info.in_pixels else "m"
        return super().load_for(info)

    def phases(self, recording: Recording) -> Iterable[Recording]:
        if (raw := self._as_read.get(recording.name)) is None:  # a subclass has read it
            return ()
        spacing, step = raw.frame_spacing()[0], self.shape.frame_step
        starts = raw.times.min() + spacing * (np.arange(1, round((step or spacing) / spacing)) - 0.5)
        return (raw.where(raw.times > start).resampled(step) for start in starts if start < raw.times.max())

    def recordings(self) -> list[Recording]:
        paths = sorted(file for files in self.files.values() for file in files)
        matrix = read_homography(self.homography)
        self.shape = replace(self.shape, homography=None if matrix is None else matrix.tolist())
        how = self.options, self.shape.unit, self.shape.class_column, matrix, self._usual_unit
        raw = [read_recording(path, *how) for path in paths]
        if len(examples := {each.in_pixels: path for each, path in zip(raw, paths, strict=True)}) > 1:
            raise InputError(
                f"{examples[True]} is in pixels, and {examples[False]} is not. If both are, set data.unit=px."
            )
        if self.path.is_dir():
            raw = [
                replace(each, name=path.relative_to(self.path).as_posix())
                for each, path in zip(raw, paths, strict=True)
            ]
        self._as_read = {each.name: each for each in raw}
        steps = sorted({f"{self.shape.frame_step or recording.frame_spacing()[0]:g}" for recording in raw})
        units = " or ".join(sorted({f"{recording.metres_per_unit:g}" for recording in raw}))
        unit = "in pixels" if raw[0].in_pixels else f"a unit {units} m" if matrix is None else "mapped to the ground"
        self.source = f"{self.path} (a step is {' or '.join(steps)} frame{'s' * (steps != ['1'])}, {unit})"
        recordings = [recording.resampled(self.shape.frame_step) for recording in raw]
        for recording in recordings:
            warn_of_odd_pace(recording, "data.")
        return recordings


_TRAJECTRON = ("StanfordASL/Trajectron-plus-plus", "1031c7bd1a444273af378c1ec1dcca907ba59830")
_ETH_UCY = {  # the first validation frame, the scene that tests on it, and its checksum
    "biwi_eth": (10240, "eth", "cf8d3fd342a15f409ebc2a1fc76b91a0f06390bd21f1e11410f3859331ab082b"),
    "biwi_hotel": (14400, "hotel", "9caa771bb9153d6b809dd0916b6f86761b641e6bbb15e766c1de3133fbbb7fcf"),
    "students001": (3550, "univ", "a6d87f278d94136fe39b8be91555487a29ac77259ae403b9dba2d5c18caf7b5b"),
    "students003": (4320, "univ", "e25798b660634330aa89f8bb259425de720e84d0873902726c1d1f4ccff21d6c"),
    "crowds_zara01": (7110, "zara1", "1147a1962a09abfb86f28c6cddcac862e095a0cf129b3016385b69eacdd09d85"),
    "crowds_zara02": (8420, "zara2", "8a649d0f8c9ae75c87c4d23a85f892786b0aa30266e996c7be03e69dafff22ff"),
    "crowds_zara03": (6030, None, "16b3e899932c4baacd07f45013d5b921f90bc5a29eb2b0fe42f4d7c904ac3108"),
    "uni_examples": (5940, None, "61f432c0ab3070ed0ef150fbeabcd7baf839cab5495a46e6105bd747f0a092a7"),
}


class EthUcy(TrackData):
    """Leave one scene out: its recordings are tested whole, and each of the others is cut at a standard frame."""

    def __init__(self, scene: Literal["eth", "hotel", "univ", "zara1", "zara2"] = "zara1", **windows: Any) -> None:
        super().__init__(**windows)
        self.scene, self.source = scene, f"ETH/UCY, to test on {scene}"

    def recordings(self) -> list[Recording]:
        recordings = []
        for name, (_, _, sha256) in _ETH_UCY.items():
            file = github_file("eth_ucy", *_TRAJECTRON, f"experiments/pedestrians/raw/raw/all_data/{name}.txt", sha256)
            recording = read_recording(file.fetch(), TableOptions("\t", header=False, columns=[0, 1, 2, 3]))
            recordings.append(replace(recording, times=(recording.times // 10).astype(np.int64)))
        return recordings

    def to_fold(self, recordings: list[Recording]) -> Parts:
        test = self.parts(recordings)["test"]
        return {"train": [each for each in recordings if not any(each is other for other in test)], "test": test}

    def parts(self, recordings: list[Recording]) -> Parts:
        parts: Parts = {"train": [], "val": [], "test": []}
        for recording, (frame, scene, _) in zip(recordings, _ETH_UCY.values(), strict=True):
            if scene == self.scene:
                parts["test"].append(recording)
            else:
                parts["train"].append(recording.where(recording.times < frame // 10))
                parts["val"].append(recording.where(recording.times >= frame // 10))
        return parts
