"""Files of tracks: tables of frame, id, x and y, and TrajNet++'s JSON lines."""

import json
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import PositiveFloat

from lehr.errors import InputError, TwoReadings
from lehr.files.folders import kind_of
from lehr.files.rows import TableOptions
from lehr.files.tables import Cells, Layout, Positions, TableReader, name_and_unit
from lehr.files.text import read_lines
from lehr.tasks.trajectory import kinds
from lehr.tasks.trajectory.homography import on_the_ground
from lehr.tasks.trajectory.recording import Recording

Unit: TypeAlias = PositiveFloat | Literal["m", "cm", "mm", "km", "ft", "in", "px"]
"""A name, or the metres in one unit."""

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "in": 0.0254}
_PIXELS = ("px", "pix", "pixel", "pixels")

# Beyond frame and id: the box's left, top, right and bottom, and whether it is out of view.
_STANFORD_DRONE = (5, 0, 1, 2, 3, 4, 6)
# The box's left, top, width and height, and whether it counts.
_MOT = (0, 1, 2, 3, 4, 5, 6)


def _known_columns(rows: Cells) -> Positions | None:
    """The columns to read in a known format that has no header.

    Two are of boxes. And in `frame id x y z` or `frame id x z y …`, the height is level for each person.
    """
    if not rows:
        return None
    if len(rows[0]) == 10 and all({*row[6:9]} <= {"0", "1"} and row[9][:1].isalpha() for row in rows):
        return _STANFORD_DRONE
    if len(rows[0]) in (9, 10) and all(map(_is_of_mot, rows)):
        return _MOT
    people = len({row[1] for row in rows})
    is_level = [len({(row[1], row[column]) for row in rows}) == people < len(rows) for column in (3, 4)]
    return {(True, False): [0, 1, 2, 4], (False, True): [0, 1, 2, 3]}.get((is_level[0], is_level[1]))


def _is_of_mot(row: list[str]) -> bool:
    try:
        frame, person, _, _, width, height, counts, *rest = map(float, row)
    except ValueError:
        return False
    is_box = frame.is_integer() and person.is_integer() and min(width, height) > 0
    return is_box and (counts in (0, 1) or set(rest[-2:]) == {-1})


def _without_height(table: TableReader, recording: Recording) -> Recording:
    """The recording with z in place of y, if y is the height, as in game engines and motion capture.

    A height varies by centimetres, and the ground by metres.
    """
    names, (*others, y) = [name_and_unit(name)[0] for name in table.header], table.positions
    if (
        not table.is_named
        or table.options.columns
        or recording.in_pixels
        or (z_name := names[y].replace("y", "z")) not in {*names} - {names[y]}
    ):
        return recording
    with_z = [*others, names.index(z_name)]
    try:
        upright = read_recording(table.path, replace(table.options, columns=with_z), recording.metres_per_unit)
    except InputError:  # z is not a coordinate
        return recording
    along_y, along_z = (each.positions[:, 1].std() for each in (recording, upright))
    if along_z < max(along_y, 0.25):
        return recording
    if along_y < min(0.25, along_z / 5):
        return replace(upright, kinds=recording.kinds)
    readings = {f"data.columns={at}".replace(" ", ""): table.columns_used(at) for at in ([*others, y], with_z)}
    raise TwoReadings(f"the ground in {table.path}", {key: f"its columns are {used}" for key, used in readings.items()})


TRACKS = Layout(
    "a position",
    {
        "frame": ("frame frameid framenumber frameno", "fr f", "timestep step", "time", "timestamp", "t"),
        "id": (
            "id trackid agentid pedestrianid pedid personid persid objectid",
            "track agent pedestrian ped person",
            "pid p",
        ),
        "x": ("x", "posx xpos positionx xest xcenter", "easting"),
        "y": ("y", "posy ypos positiony yest ycenter", "northing"),
    },
    known=_known_columns,
    has_numbers=True,
)


def read_recording(
    path: Path,
    options: TableOptions,
    unit: str | float | None = None,
    class_column: int | str | None = None,
    homography: np.ndarray | None = None,
    usual_unit: str = "m",
) -> Recording:
    """Positions in metres or pixels. `unit` is a name or metres per unit; by default the header's, or the usual one."""
    if homography is not None:
        if unit not in (None, "px"):
            raise InputError(f"data.homography already gives metres, so data.unit={unit} has no part. Leave one out.")
        if not (in_picture := read_recording(path, options, unit, class_column, usual_unit="px")).in_pixels:
            raise InputError(
                f"by its header {path} is on the ground already, but data.homography is for pixels.\n"
                "Set data.unit=px if it is in pixels after all. To predict without the run's homography, give its unit."
            )
        mapped = on_the_ground(in_picture.positions, homography, path)
        return replace(in_picture, positions=mapped, homography=homography, in_pixels=False, pixel=None)
    if kind_of(path) in (".ndjson", ".jsonl"):
        return _recording(_trajnet_rows(path, options.encoding, class_column), path, unit or usual_unit)
    table = TableReader(path, TRACKS, options)
    positions = tuple(table.positions)
    kind_at = 9 if (positions, class_column) == (_STANFORD_DRONE, "auto") else kinds.column_in(table, class_column)
    if positions in (_STANFORD_DRONE, _MOT):
        recording = _recording(_box_rows(table, kind_at), path, unit or "px")
        return replace(
            recording,
            columns="the feet of MOT's boxes" if positions == _MOT else "the centres of Stanford Drone's boxes",
        )
    if len(units := _units(table)) > 1 and not unit:
        raise InputError(f"{path} has x and y in different units, {' and '.join(sorted(units))}. Give both one.")
    recording = _recording(table.rows_with(kind_at), path, unit or next(iter(units), usual_unit))
    if not table.is_named and options.columns is None and _has_ids_first(recording):
        x, y = table.positions[2:]
        readings = {
            f"0,1,{x},{y}": "frames come first, and people jump",
            f"1,0,{x},{y}": "ids come first, and they walk",
        }
        raise TwoReadings(str(path), {f"data.columns=[{key}]": text for key, text in readings.items()})
    return _without_height(table, replace(recording, columns=table.columns_used()))


def _units(table: TableReader) -> set[str]:
    """Of x and y: from the header, as in `x/cm`, or from a row of units below it, which is taken off the table."""
    if not table.header:
        return set()
    in_header = {name_and_unit(table.header[at])[1] for at in table.positions[2:]} - {""}
    below = table.sample[0][1] if table.sample else []
    units = [re.fullmatch(r"\W*([a-zA-Z]+)\W*|\W+", cell) for at in table.positions[2:] for cell in below[at : at + 1]]
    if len(units) == 2 and all(unit and str(unit[1]).casefold() not in ("nan", "na", "inf") for unit in units):
        del table.sample[0]
        return {unit[1].casefold() for unit in units if unit and unit[1]} | in_header
    return in_header


def _box_rows(table: TableReader, kind_at: int | None) -> Iterator[tuple[int, Sequence[str]]]:
    """Each box as a point: its centre for a drone, which sees people from above, and its lower edge for MOT."""
    is_mot = tuple(table.positions) == _MOT
    for line, (frame, label, *cells) in table.rows_with(kind_at):
        try:
            left, top, across, down, counts = map(float, cells[:5])
        except ValueError:
            raise InputError(f"{table.path}, line {line}: the box is not made of plain numbers.") from None
        if is_mot and label == "-1":
            raise InputError(f"{table.path} holds detections, which have no ids. Lehr needs tracks, as in gt.txt.")
        x, y = (left + across / 2, top + down) if is_mot else ((left + across) / 2, (top + down) / 2)
        if bool(counts) == is_mot:
            yield line, (frame, label, repr(x), repr(y), *cells[5:])


def _metres(unit: str | float, path: Path) -> float:
    """The metres in one unit; 1 for pixels, which stay as they are."""
    if isinstance(unit, str) and unit not in (*METRES_PER_UNIT, *_PIXELS):
        raise InputError(
            f"{path} is in {unit}. Set data.unit to the metres in one, or to {', '.join(METRES_PER_UNIT)} or px."
        )
    return METRES_PER_UNIT.get(unit, 1.0) if isinstance(unit, str) else unit


def _trajnet_rows(path: Path, encoding: str | None, kind_key: int | str | None) -> Iterator[tuple[int, Sequence[str]]]:
    keys = [*"fpxy", *[str(kind_key)] * (kind_key not in (None, "auto"))]
    for number, line in enumerate(read_lines(path, encoding), start=1):
        try:
            entry: dict[str, Any] = (
                json.loads(line, parse_int=str, parse_float=str) if line.strip() else {"scene": None}
            )
            if "scene" not in entry and "prediction_number" not in entry["track"]:
                yield number, [str(entry["track"][key]) for key in keys]
        except (ValueError, KeyError, TypeError, RecursionError):
            wanted = f"{', '.join(keys[:-1])} and {keys[-1]}"
            raise InputError(f'{path}, line {number}: not a "scene", or a "track" with {wanted}.') from None


def _recording(rows: Iterable[tuple[int, Sequence[str]]], path: Path, unit: str | float) -> Recording:
    """From rows of frame, id, x, y and perhaps the kind of agent."""
    places: dict[str, int] = defaultdict(count().__next__)
    values, named, metres_per_unit = array("d"), list[str](), _metres(unit, path)
    for line, (frame, label, x, y, *kind) in rows:
        if kind:
            named.append(kinds.plainly(kind[0]))
        try:
            numbers = [float(frame), float(x), float(y)]
        except ValueError:
            numbers = _spelt_otherwise({"frame": frame, "x": x, "y": y}, f"{path}, line {line}", is_first=not values)
        if not math.isfinite(sum(numbers)):
            raise InputError(f"{path}, line {line}: frame {frame} at ({x}, {y}) is not finite. Leave such rows out.")
        values.extend((line, places[label], *numbers))
    if not values:
        raise InputError(f"{path} has no positions.")
    table = np.array(values).reshape(-1, 5)
    ids = sorted(places, key=_natural_order)
    for label in ids:
        if label.endswith(".0") and label[:-2] in places:
            raise InputError(f"{path} has the ids {label[:-2]} and {label}. If they are one person, spell them alike.")
    agents = np.argsort([places[label] for label in ids])[table[:, 1].astype(np.int64)]
    order = np.lexsort((table[:, 2], agents))
    lines, table = table[order, 0].astype(np.int64), table[order]
    recording = Recording(path.name, ids, agents[order], table[:, 2], table[:, 3:] * metres_per_unit, metres_per_unit)
    recording = replace(recording, in_pixels=True, pixel=1.0) if unit in _PIXELS else recording
    recording = replace(recording, kinds=np.array(named, object)[order]) if named else recording
    for row in np.flatnonzero(recording.continues() & (np.diff(recording.times) == 0))[:1]:
        raise InputError(
            f"{path}, line {lines[row + 1]}: id {ids[recording.agents[row]]} is in frame {recording.times[row]:.12g} "
            f"twice; see also line {lines[row]}.\nKeep each recording in a file of its own."
        )
    return recording


def _spelt_otherwise(cells: dict[str, str], where: str, is_first: bool) -> list[float]:
    """A comma is a decimal comma, unless the row has points too: then it may as well part thousands."""
    numbers, has_points = [], any("." in cell for cell in cells.values())
    for column, cell in cells.items():
        try:
            numbers.append(float((cell if has_points else cell.replace(",", ".")).replace("\N{MINUS SIGN}", "-")))
        except ValueError:
            hint = "\nIf that is a header, name its frame, id, x and y columns: data.columns=[…]." * is_first
            raise InputError(f"{where}: the {column} is {cell[:40]!r}, not a plain number.{hint}") from None
    return numbers


def _natural_order(label: str) -> tuple[float, list[str], str]:
    """2 before 10, and ped2 before ped10, so that how ids are spelt does not change the order of examples."""
    try:
        value = float(label)
    except ValueError:
        value = math.inf
    return value if math.isfinite(value) else math.inf, [part.zfill(20) for part in re.split(r"(\d+)", label)], label


def _has_ids_first(recording: Recording) -> bool:
    """Whether people would move far more smoothly if the first two columns were swapped."""
    order = np.lexsort((recording.agents, recording.times))
    as_read = np.hypot(*np.diff(recording.positions, axis=0).T)[recording.continues()]
    swapped = np.hypot(*np.diff(recording.positions[order], axis=0).T)[np.diff(recording.times[order]) == 0]
    is_numeric = all(math.isfinite(_natural_order(label)[0]) for label in recording.ids)
    if not is_numeric or len(swapped) < 20 or len(recording.ids) < len(np.unique(recording.times)):
        return False
    return len(as_read) > 0 and bool(np.median(as_read) > max(3 * np.median(swapped), 1.5))
