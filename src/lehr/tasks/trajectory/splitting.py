"""What all sources of tracks share: recordings are split, or folded, and cut into windows."""

import logging
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lehr.core import DataModule, Media, Splits, Table, fingerprint
from lehr.core.data import SPLITS
from lehr.core.folds import Fold, joined
from lehr.errors import InputError
from lehr.tasks.trajectory import kinds, overlap, scales
from lehr.tasks.trajectory.background import Background
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Tracks, Windows

log = logging.getLogger(__name__)

Parts = dict[str, list[Recording]]

_USUAL_RADIUS = 5.0


class TrackData(DataModule[Tracks]):
    """The base class of sources of tracks. A subclass gives `recordings`, and perhaps its own split as `parts`."""

    info_type = Tracks
    source: str
    val_fraction = test_fraction = 0.15
    way_of_splitting = "Split in time into"
    scale: float | Literal["pace"] | None = None

    def __init__(
        self,
        observed: Annotated[int, Field(ge=2)] = 8,
        predicted: PositiveInt = 12,
        min_observed: PositiveInt | None = None,
        neighbours: NonNegativeInt = 8,
        radius: PositiveFloat | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        if (min_observed or 0) > observed:
            raise InputError(f"data.min_observed={min_observed} is more than data.observed={observed}.")
        self.shape = Tracks(observed, predicted, neighbours, radius or _USUAL_RADIUS, step_seconds=0.4)
        self.radius, self.min_observed = radius, min_observed or observed

    @abstractmethod
    def recordings(self) -> list[Recording]:
        """All the recordings, with `times` in steps."""

    def parts(self, recordings: list[Recording]) -> Parts:
        """The recordings, or stretches of them, of "train", "val" and "test"."""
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
        self.way_of_splitting = "Split by whole recordings into"
        order = np.random.default_rng(0).permutation(usable).tolist()
        for name, fraction in fractions.items():
            parts[name] = [recordings[order.pop()] for _ in range(max(1, int(fraction * len(usable) + 0.4)))]
        return parts | {"train": [recordings[place] for place in sorted(order)]}

    def radius_at(self, scale: float) -> float:
        return self.radius or _USUAL_RADIUS * scale

    def phases(self, recording: Recording) -> Iterable[Recording]:
        """A whole recording as it would be if its file began a few frames later, and so had other steps."""
        return ()

    def names_its_test(self) -> bool:
        """Whether `parts` also holds for a run that was trained on other data. If not, all of it is tested."""
        return True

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
        seen = {name: {point for each in part for point in moves_in(each)} for name, part in parts.items()}
        overlaps = [(name, len(parts[name]), len(seen[name]), len(seen[name] & seen["train"])) for name in parts]
        unit = "px" if any(each.in_pixels for part in parts.values() for each in part) else "m"
        return {
            "First examples": Table(("split", "recording", "id", "step", f"x / {unit}", f"y / {unit}"), first),
            "Overlap with training": Table(("split", "recordings", "moves", "also trained on"), overlaps[1:]),
            "tracks": tracks_picture(parts, Background.under(self.shape, parts["train"])),
        }

    def load(self) -> Splits[Tracks]:
        parts = self._parts_of_the_run(recordings := self.recordings())
        is_by_pace = self.scale == "pace" or recordings[0].in_pixels
        usual = scales.scale_by_pace(parts["train"]) if is_by_pace else 1.0
        scale = usual if self.scale in (None, "pace") else float(self.scale)
        shape = replace(
            self.shape,
            scale=scale,
            radius=self.radius_at(scale),
            kinds=kinds.learnt_from(parts["train"], self.shape.class_column),
            trained_on=overlap.sketch(parts["train"]),
            held_out=overlap.sketch(parts["val"] + parts["test"]),
        )
        return self._splits(recordings, parts, shape, needed=SPLITS)

    def load_for(self, info: Tracks) -> Splits[Tracks]:
        """Other files than the run's own are tested whole, unless some are named for the test."""
        if (self.shape.observed, self.shape.predicted) != (info.observed, info.predicted):
            raise InputError(f"this run needs data.observed={info.observed} and data.predicted={info.predicted}.")
        recordings = self.recordings()
        is_own = self.is_the_runs_own or _content(recordings) == info.content
        if self.take_fold() and is_own:
            parts = self._parts_of_the_run(recordings)
        else:
            parts = self.parts(recordings) if is_own or self.names_its_test() else {"test": recordings}
        stated = None if self.scale in (None, "pace") else float(self.scale)
        scale = stated or (info.scale if is_own else scales.scale_beside(info, recordings, "data."))
        radius = self.radius_at(scale)
        if radius == info.radius and recordings[0].in_pixels != info.in_pixels:  # it was given in the run's unit
            radius *= scale / info.scale
        learnt = {name: getattr(info, name) for name in ("kinds", "trained_on", "held_out")}
        return self._splits(recordings, parts, replace(self.shape, scale=scale, radius=radius, **learnt), ("test",))

    def _splits(
        self, recordings: list[Recording], parts: Parts, shape: Tracks, needed: tuple[str, ...]
    ) -> Splits[Tracks]:
        first, nothing = recordings[0], [recordings[0].where(np.empty(0, np.int64))]
        if first.pixel:
            shape = replace(shape, pixel="unit" if first.in_pixels else "known")
        cut = parts | {"train": [scales.snapped(each, shape.scale) for each in parts.get("train", ())]}
        windows = {name: Windows(cut.get(name) or nothing, shape, self.min_observed) for name in SPLITS}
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
        sizes = [len(part) for part in windows.values()]
        self._warn_of_overlap(parts, shape)
        if shape.in_pixels and shape.neighbours and shape.radius < shape.scale:
            log.warning("data.radius is in pixels, and within %g an agent has hardly any neighbours.", shape.radius)
        kinds.warn_of_new(recordings, shape.kinds)
        description = (
            f"Read {self.source}: {counts['agents']:,} people, {counts['positions']:,} positions.\n"
            f"{f'The columns for frame, id, x and y are {first.columns}. ' * bool(first.columns)}The first position is "
            f"({first.positions[0, 0]:.6g}, {first.positions[0, 1]:.6g}) {'px' if shape.in_pixels else 'm'}.\n"
            f"{_scale_and_kinds(shape, recordings)}"
            f"{self.way_of_splitting if sizes[0] else 'It has'} {sizes[0]:,} training, {sizes[1]:,} validation and "
            f"{sizes[2]:,} test windows of {self.shape.observed} + {self.shape.predicted} steps."
        )
        info = replace(shape, content=_content(recordings))
        held = [_content(parts[name]) for name in ("val", "test") if name in parts] if self.cross_validation else []
        held += [fingerprint(*(part.kinds for part in windows.values()))] * bool(shape.kinds)
        content = fingerprint(info.content, sizes, *held)
        return Splits(info, windows["train"], windows["val"], windows["test"], content, description, counts)

    def _warn_of_overlap(self, parts: Parts, shape: Tracks) -> None:
        if not shape.trained_on:  # a stored run may have no sketch
            return

        def share(recording: Recording) -> float:
            forms = chain([recording], () if "train" in parts else self.phases(recording))
            return max(overlap.share_in(shape.trained_on, overlap.sketch([each])) for each in forms)

        for split, name in (("val", "Validation"), ("test", "Test")):
            if seen := [f"about {part:.0%} of {each.name}" for each in parts.get(split, ()) if (part := share(each))]:
                log.warning("%s figures will be too good, since the run is trained on %.300s.", name, ", ".join(seen))


def _scale_and_kinds(shape: Tracks, recordings: list[Recording]) -> str:
    """Lines of a description."""
    unit, counts = "px" if shape.in_pixels else "m", kinds.counted(recordings)
    scale = f"A walker's metre is {shape.scale:.4g} {unit}, and neighbours are within {shape.radius:.4g} {unit}.\n"
    classes = f"Positions by class: {', '.join(f'{kind:.40} {counts[kind]:,}' for kind in shape.kinds)}.\n"
    return scale * (shape.scale != 1) + classes * bool(shape.kinds)


def moves_in(recording: Recording) -> Iterable[tuple[float, ...]]:
    """Each step that someone took, by where it began and ended. Standing still says nothing of an overlap."""
    moves = np.hstack([recording.positions[:-1], recording.positions[1:]])[recording.continues()]
    return map(tuple, moves[(moves[:, :2] != moves[:, 2:]).any(1)].tolist())


def _content(recordings: list[Recording]) -> str:
    return fingerprint(*(part for r in recordings for part in (r.agents, r.times, r.positions.round(6) + 0.0)))
