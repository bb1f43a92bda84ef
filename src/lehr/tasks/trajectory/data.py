"""Datamodules for tracks: a user's files, the synthetic crowd, and ETH/UCY."""

import logging
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lehr.core import DataModule, HeldOutFraction, Media, Splits, Table, fingerprint
from lehr.core.data import SPLITS
from lehr.core.folds import Fold, joined
from lehr.errors import InputError
from lehr.files.downloads import github_file
from lehr.files.folders import files_at, name_unused
from lehr.files.rows import TableOptions
from lehr.files.splits import by_split
from lehr.tasks.trajectory.crowd import simulate_crowd
from lehr.tasks.trajectory.reading import Unit, read_recording
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Tracks, Windows

log = logging.getLogger(__name__)

Parts = dict[str, list[Recording]]

_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".ndjson", ".jsonl", ".xlsx", ".parquet")


class TrackData(DataModule[Tracks]):
    info_type = Tracks
    source: str
    val_fraction = test_fraction = 0.15
    way_of_splitting = "Split in time into"

    def __init__(
        self,
        observed: Annotated[int, Field(ge=2)] = 8,
        predicted: PositiveInt = 12,
        min_observed: PositiveInt | None = None,
        neighbours: NonNegativeInt = 8,
        radius: PositiveFloat = 5.0,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        if (min_observed or 0) > observed:
            raise InputError(f"data.min_observed={min_observed} is more than data.observed={observed}.")
        self.shape, self.min_observed = Tracks(observed, predicted, neighbours, radius), min_observed or observed

    @abstractmethod
    def recordings(self) -> list[Recording]:
        """With `times` in steps."""

    def parts(self, recordings: list[Recording]) -> Parts:
        return self.held_out(recordings, {"val": self.val_fraction, "test": self.test_fraction})

    def held_out(self, recordings: list[Recording], fractions: dict[str, float]) -> Parts:
        """Each recording is cut in time, into stretches that no window crosses. Many short ones are split whole."""
        parts: Parts = {name: [] for name in ("train", *fractions)}
        val, test = fractions.get("val", 0), fractions.get("test", 0)
        shares = [1 - val - test, 1 - test][: len(fractions)]
        for recording in recordings:
            cuts = np.quantile(recording.times, shares, method="higher")
            for place, stretches in enumerate(parts.values()):
                stretches.append(recording.where(np.searchsorted(cuts, recording.times, side="right") == place))
        length = self.min_observed + self.shape.predicted
        usable = [place for place, recording in enumerate(recordings) if recording.longest_track() >= length]
        can_be_cut = [all(part[place].longest_track() >= length for part in parts.values()) for place in usable]
        rows = [len(recordings[place].times) for place in usable]
        if len(usable) < len(parts) or 2 * np.dot(can_be_cut, rows) >= sum(rows):
            return parts
        self.way_of_splitting, order = (
            "Split by whole recordings into",
            np.random.default_rng(0).permutation(usable).tolist(),
        )
        for name, fraction in fractions.items():
            parts[name] = [recordings[order.pop()] for _ in range(max(1, int(fraction * len(usable) + 0.4)))]
        return parts | {"train": [recordings[place] for place in sorted(order)]}

    def to_fold(self, recordings: list[Recording]) -> Parts:
        """The recordings that are dealt into folds, as "train" and perhaps "val", and the data's own "test"."""
        return {"train": recordings} if type(self).parts is TrackData.parts else self.parts(recordings)

    def _parts_of_the_run(self, recordings: list[Recording]) -> Parts:
        return self._with_fold(recordings, fold) if (fold := self.take_fold()) else self.parts(recordings)

    def _with_fold(self, recordings: list[Recording], fold: Fold) -> Parts:
        """A recording stays whole, with its copies. One that is too short for a window is in no fold."""
        given, length = self.to_fold(recordings), self.min_observed + self.shape.predicted
        test = given.get("test", [])
        tested = {_content([each]) for each in test}
        pool = [each for each in (*given["train"], *given.get("val", ())) if each.longest_track() >= length]
        pool = [each for each in pool if _content([each]) not in tested]
        groups = joined(np.array([each.name for each in pool]), np.array([_content([each]) for each in pool]))
        is_held = fold.holds(len(pool), f"recordings to fold that hold a window of {length} steps", groups=groups)
        rest, held = ([each for each, own in zip(pool, is_held, strict=True) if own == side] for side in (False, True))
        parts = {"train": rest, "val": held} if test else self.held_out(rest, {"val": self.val_fraction})
        self.way_of_splitting = (
            f"{fold.describe(not test)}\nIt holds {', '.join(r.name for r in held):.300}.\nThere are"
        )
        return parts | {"test": test or held}

    def inspect(self) -> Media:
        from lehr.tasks.trajectory.pictures import tracks_picture

        parts = self._parts_of_the_run(self.recordings())
        first = [
            (name, each.name, each.ids[each.agents[row]], int(each.times[row]), *each.positions[row].tolist())
            for name, recordings in parts.items()
            for each in recordings[:1]
            for row in range(min(3, len(each.times)))
        ]
        seen = {name: {point for each in part for point in _moments(each)} for name, part in parts.items()}
        overlaps = [(name, len(parts[name]), len(seen[name]), len(seen[name] & seen["train"])) for name in parts]
        return {
            "First examples": Table(("split", "recording", "id", "step", "x / m", "y / m"), first),
            "Overlap with training": Table(("split", "recordings", "moves", "also trained on"), overlaps[1:]),
            "tracks": tracks_picture(parts),
        }

    def load(self) -> Splits[Tracks]:
        recordings = self.recordings()
        return self._splits(recordings, self._parts_of_the_run(recordings), needed=("train", "val", "test"))

    def load_for(self, info: Tracks) -> Splits[Tracks]:
        """Other files than the run's own are tested whole, unless some are named for the test."""
        if (self.shape.observed, self.shape.predicted) != (info.observed, info.predicted):
            raise InputError(f"this run needs data.observed={info.observed} and data.predicted={info.predicted}.")
        recordings = self.recordings()
        is_own = self.is_the_runs_own or _content(recordings) == info.content
        if self.take_fold() and is_own:
            return self._splits(recordings, self._parts_of_the_run(recordings), needed=("test",))
        if not isinstance(self, TrackFiles) or is_own or "test" in self.files:
            return self._splits(recordings, self.parts(recordings), needed=("test",))
        return self._splits(recordings, {"test": recordings}, needed=("test",))

    def _splits(self, recordings: list[Recording], parts: Parts, needed: tuple[str, ...]) -> Splits[Tracks]:
        nothing = [recordings[0].where(np.empty(0, np.int64))]
        windows = {name: Windows(parts.get(name) or nothing, self.shape, self.min_observed) for name in SPLITS}
        length, longest = self.min_observed + self.shape.predicted, max(r.longest_track() for r in recordings)
        for name in (name for name in needed if len(windows[name]) == 0):
            if longest < length:
                raise InputError(
                    f"no track in {self.source} is long enough: a window needs {length} steps, and the longest track "
                    f"has {longest} in a row.\nLower data.observed or data.predicted, or check data.frame_step."
                )
            raise InputError(
                f"{self.source} is too short to split: its {name} part holds no window of {length} steps "
                f"(the longest track has {longest}).\nChange data.val_fraction and data.test_fraction, or lower "
                "data.observed and data.predicted. Three recordings or more can be split whole."
            )
        counts = {"agents": sum(len(r.ids) for r in recordings), "positions": sum(len(r.times) for r in recordings)}
        sizes, first = [len(part) for part in windows.values()], recordings[0]
        description = (
            f"Read {self.source}: {counts['agents']:,} people, {counts['positions']:,} positions.\n"
            f"{f'Frame, id, x and y are {first.columns}. ' * bool(first.columns)}The first position is "
            f"({first.positions[0, 0]:.6g}, {first.positions[0, 1]:.6g}) m.\n"
            f"{self.way_of_splitting if sizes[0] else 'It has'} {sizes[0]:,} training, {sizes[1]:,} validation and "
            f"{sizes[2]:,} test windows of {self.shape.observed} + {self.shape.predicted} steps."
        )
        info = replace(self.shape, content=_content(recordings))
        held = [_content(parts[name]) for name in ("val", "test") if name in parts] if self.cross_validation else []
        return Splits(
            info,
            windows["train"],
            windows["val"],
            windows["test"],
            fingerprint(info.content, sizes, *held),
            description,
            counts,
        )


def _moments(recording: Recording) -> Iterable[tuple[float, ...]]:
    """Each step that someone took, by where it began and ended. Standing still says nothing of an overlap."""
    moves = np.hstack([recording.positions[:-1], recording.positions[1:]])[recording.continues()]
    return map(tuple, moves[(moves[:, :2] != moves[:, 2:]).any(1)].tolist())


def _content(recordings: list[Recording]) -> str:
    return fingerprint(*(part for r in recordings for part in (r.agents, r.times, r.positions.round(6) + 0.0)))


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
        **windows: Any,
    ) -> None:
        super().__init__(**windows)
        if frame_step and fps:
            raise InputError("give data.frame_step or data.fps, not both.")
        if step_seconds != 0.4 and not fps:
            raise InputError("data.step_seconds needs data.fps. For a column of seconds, that is 1.")
        self.path, self.val_fraction, self.test_fraction = path, val_fraction, test_fraction
        self.options = TableOptions(delimiter, header, columns, encoding, quoting)
        self.split_names = split_names
        frame_step = fps * step_seconds if fps else frame_step
        self.shape = replace(self.shape, frame_step=frame_step, unit=unit, table_options=asdict(self.options))

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """Without MOT's det/det.txt, whose boxes belong to no track."""
        files = [
            file
            for file in files_at(self.path, _SUFFIXES)
            if file.parts[-2:] != ("det", "det.txt") or file == self.path
        ]
        found = by_split(self.path, files, self.split_names)
        if not found:
            raise InputError(f"data.path={self.path} has no files of tracks.")
        name_unused(self.path, (file for paths in found.values() for file in paths))
        return found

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
                {move for each in parts.get(name, ()) for move in _moments(each)} for name in ("train", "test")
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
        return super().load()

    def recordings(self) -> list[Recording]:
        paths = sorted(file for files in self.files.values() for file in files)
        raw = [read_recording(path, self.options, self.shape.unit) for path in paths]
        if self.path.is_dir():
            raw = [
                replace(each, name=path.relative_to(self.path).as_posix())
                for each, path in zip(raw, paths, strict=True)
            ]
        steps = sorted({f"{self.shape.frame_step or recording.frame_spacing()[0]:g}" for recording in raw})
        scales = sorted({f"{recording.metres_per_unit:g}" for recording in raw})
        self.source = f"{self.path} (a step is {' or '.join(steps)} frames, a unit {' or '.join(scales)} m)"
        recordings = [recording.resampled(self.shape.frame_step) for recording in raw]
        for recording in recordings:
            warn_of_odd_pace(recording, "data.")
        return recordings


def warn_of_odd_pace(recording: Recording, prefix: str) -> None:
    strides = np.hypot(*np.diff(recording.positions, axis=0).T)[recording.continues() & (np.diff(recording.times) == 1)]
    if len(strides) > 50 and not 0.12 < (stride := np.quantile(strides, 0.9)) < 3:
        remedy = f"{prefix}unit" if stride > 1 else f"{prefix}frame_step"
        log.warning(
            "In %s the faster people move %.3g m a step; walkers do about 0.5. Check %s.",
            recording.name,
            stride,
            remedy,
        )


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
