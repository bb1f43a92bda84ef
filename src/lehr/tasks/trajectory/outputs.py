"""Forecasts for a user's file: rows of a table, TrajNet++'s lines, and a picture."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lehr.core import Prediction, Table
from lehr.core.figures import save_figure
from lehr.errors import InputError
from lehr.files.atomic import write_pieces
from lehr.files.spreadsheets import to_csv
from lehr.tasks.trajectory.background import Background, Extent
from lehr.tasks.trajectory.export import PlainForecaster
from lehr.tasks.trajectory.kinds import UNKNOWN
from lehr.tasks.trajectory.network import ForecastNetwork
from lehr.tasks.trajectory.queries import Query
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Windows, kinds_of
from lehr.values import amount

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Moment:
    """The forecasts from one frame, for everyone at step 0 of `seen`.

    Attributes:
        paths: (people, samples, steps, 2), the likeliest first, where `seen` has its positions.
        probabilities: (people, samples).
        spreads: (people, samples, steps).
    """

    frame: float
    seen: Recording
    paths: np.ndarray
    probabilities: np.ndarray
    spreads: np.ndarray


def answer(
    network: ForecastNetwork,
    query: Query,
    samples: int | None,
    out: Path | None,
    picture: Path | None,
    background: Path | None,
    extent: Extent | None,
) -> Prediction:
    _require_apart(out, picture, {"input": query.path, "background": background or query.shape.background})
    if (samples := samples or network.classes) > network.classes:
        raise InputError(f"samples={samples}, but this model makes {network.classes} forecasts.")
    if (background or extent) and not picture:
        raise InputError("a background is for a picture. Add picture=FILE.")
    moments: Iterable[Moment] = _moments(network, query, samples)
    if picture:
        if len(query.frames) > 1:
            raise InputError(f"a picture shows one frame, and frame= names {len(query.frames):,}.")
        moments = list(moments)
        _draw(moments[0], query, picture, background, extent)
    agents = query.recording.agents[np.isin(query.recording.times, query.frames)]
    title = _title(query, len(np.unique(agents)))
    if out is None:
        return Prediction(title, Table(_columns(query), [row for each in moments for row in _rows(each, query)]))
    if out.suffix.lower() in (".ndjson", ".jsonl"):
        pieces: Iterable[str] = _trajnet_lines(moments, query)
    else:
        if out.suffix.lower() in (".json", ".xlsx", ".parquet", ".gz", ".tsv"):
            log.warning("%s is written as CSV, whatever its name. Only .ndjson and .jsonl get another format.", out)
        pieces = map(to_csv, chain([[_columns(query)]], (_rows(each, query) for each in moments)))
    write_pieces(out, pieces)
    written = str(out), len(agents), samples, query.shape.predicted
    return Prediction(title, Table(("file", "people", "samples", "steps"), [written]))


def _title(query: Query, people: int) -> str:
    title = f"Forecasts for {people:,} {'person' if people == 1 else 'people'}"
    title += f" in {len(query.frames):,} frames" * (len(query.frames) > 1)
    title += " from a model of a synthetic crowd" * query.shape.synthetic
    step = amount(query.frame_step, "frame")
    return title + f". A step of {step} is taken to last {query.seconds:g} s; fps= corrects that" * (not query.is_timed)


def _require_apart(out: Path | None, picture: Path | None, sources: dict[str, Path | str | None]) -> None:
    taken = {Path(path).resolve(): role for role, path in sources.items() if path}
    for path in filter(None, (out, picture)):
        if role := taken.get(path.resolve()):
            raise InputError(f"{path} is the {role}. Write to another file.")
        taken[path.resolve()] = "file of forecasts"


def _moments(network: ForecastNetwork, query: Query, samples: int) -> Iterator[Moment]:
    forecaster = PlainForecaster(network, query.shape.scale, with_spreads=True)
    for frame, seen in query.moments():
        windows = Windows([seen], query.shape, 1, only_last=True)
        batches = (windows[indices] for indices in torch.arange(len(windows)).split(2048))
        parts = [forecaster(*batch.past, kinds_of(batch)) for batch in batches]
        offsets, *rest = (torch.cat(part)[:, :samples].detach().double().numpy() for part in zip(*parts, strict=True))
        yield Moment(frame, seen, seen.positions[seen.times == 0, None, None] + offsets, *rest)


def _columns(query: Query) -> list[str]:
    usual = ["id", "sample", "step", "x", "y", "probability", "spread", "from_frame", "frame", "time"]
    return (
        usual
        + ["ground_x", "ground_y"] * (query.recording.homography is not None)
        + ["class"] * bool(query.shape.kinds)
    )


def _rows(moment: Moment, query: Query) -> Iterator[tuple[Any, ...]]:
    present, shape = moment.seen.where(moment.seen.times == 0), query.shape
    clocks = [
        (_plain(moment.frame), _plain(moment.frame + step * query.frame_step), round(step * query.seconds, 6))
        for step in range(1, shape.predicted + 1)
    ]
    parts = [present.as_in_file(moment.paths), moment.spreads[..., None] / present.metres_per_unit]
    points = np.concatenate(parts + [moment.paths] * (present.homography is not None), axis=3).round(6)
    for row, agent in enumerate(present.agents):
        kind = None if present.kinds is None else present.kinds[row]
        name, rest = present.ids[agent], [kind if kind in shape.kinds else UNKNOWN] * bool(shape.kinds)
        for sample, chance in enumerate(moment.probabilities[row].round(8).tolist()):
            for step, (x, y, spread, *ground) in enumerate(points[row, sample].tolist()):
                yield name, sample, step + 1, x, y, chance, spread, *clocks[step], *ground, *rest


def _plain(frame: float) -> float:
    return int(rounded) if (rounded := round(frame, 6)).is_integer() else rounded


def _trajnet_lines(moments: Iterable[Moment], query: Query) -> Iterator[str]:
    """Each person at each frame is a scene."""
    shape, scenes, scene = query.shape, count(), 0
    fps = round(1 / query.seconds, 6)
    if odd := [each for each in (query.frame_step, *query.frames.tolist()) if isinstance(_plain(each), float)]:
        remedy = f", or give frame_step={max(1, round(query.frame_step))}" * (odd[0] == query.frame_step)
        raise InputError(f"TrajNet++ needs whole frames and steps, and {odd[0]:g} is not one. Write a CSV{remedy}.")
    for moment in moments:
        start, end = (
            _plain(moment.frame + steps * query.frame_step) for steps in (1 - shape.observed, shape.predicted)
        )
        for name, sample, step, x, y, chance, spread, _, frame, *_ in _rows(moment, query):
            digits = name.removesuffix(".0")
            person = int(digits) if digits.isascii() and digits.isdigit() and digits == str(int(digits)) else name
            if (sample, step) == (0, 1):
                scene = next(scenes)
                yield (
                    json.dumps({"scene": {"id": scene, "p": person, "s": start, "e": end, "fps": fps, "tag": 0}}) + "\n"
                )
            track = {"f": frame, "p": person, "x": x, "y": y, "prediction_number": sample, "scene_id": scene}
            yield json.dumps({"track": track | {"probability": chance, "spread": spread}}) + "\n"


def _draw(moment: Moment, query: Query, path: Path, given: Path | None, extent: Extent | None) -> None:
    from lehr.tasks.trajectory.pictures import crowd_picture

    shape = replace(query.shape, background_extent=extent or query.shape.background_extent)
    shape = replace(shape, background=str(given), background_extent=extent) if given else shape
    background = (Background.under if given or extent else Background.if_usable)(shape, [query.recording])
    save_figure(crowd_picture(moment.seen, moment.paths, moment.probabilities, background), path)
