"""Reading tracks, and cutting them into windows."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lehr.errors import InputError
from lehr.files.locations import data_home
from lehr.files.rows import TableOptions
from lehr.tasks.trajectory import TrajectoryForecaster
from lehr.tasks.trajectory.crowd import simulate_crowd
from lehr.tasks.trajectory.data import EthUcy, TrackFiles
from lehr.tasks.trajectory.motion import constant_velocity
from lehr.tasks.trajectory.reading import read_recording
from lehr.tasks.trajectory.stanford_drone import StanfordDrone
from support import needs_data, walkers, write_rows

ROWS = walkers()


def load(path, **options):
    return TrackFiles(Path(path), batch_size=1, **options).load()


def everything(windows):
    return windows[torch.arange(len(windows))]


@needs_data("eth_ucy")
@pytest.mark.parametrize(
    ("scene", "counts", "errors"),
    [
        ("eth", (30307, 5422, 364), (1.0755, 2.2819)),
        ("hotel", (29676, 5203, 1197), (0.3194, 0.6142)),
        ("univ", (9874, 2800, 24334), (0.5242, 1.1651)),
        ("zara1", (28577, 5184, 2356), (0.4272, 0.9524)),
        ("zara2", (26076, 4262, 5910), (0.3239, 0.7244)),
    ],
)
def test_window_counts_and_constant_velocity_are_the_known_answers(scene, counts, errors):
    splits = EthUcy(scene, batch_size=1).load()
    assert (len(splits.train), len(splits.val), len(splits.test)) == counts
    batch = everything(splits.test)
    distances = (constant_velocity(batch.past, 12) - batch.future[:, 0]).norm(dim=2)
    assert (distances.mean(), distances[:, -1].mean()) == pytest.approx(errors, abs=6e-5)


@needs_data("sdd")
@pytest.mark.parametrize("unit", ["m", "px"])
def test_stanford_drone_gives_the_known_answers(unit):
    splits = StanfordDrone(unit, radius=5, batch_size=1).load()
    assert (len(splits.train) + len(splits.val), len(splits.test)) == (8494, 2829)
    assert splits.info.radius == 5 * splits.info.scale
    model = TrajectoryForecaster(splits.info, hidden=2, width=2, kde_samples=3)
    with torch.no_grad():
        found = model.metrics(model.tally(everything(splits.test)))
    in_pixels, in_metres = pytest.approx([19.741, 40.049], abs=6e-4), pytest.approx([0.6734, 1.3618], abs=6e-5)
    assert [found[f"constant_velocity_{name}_px"] for name in ("ade", "fde")] == in_pixels
    assert [found[f"constant_velocity_{name}"] for name in ("ade", "fde")] == (in_metres if unit == "m" else in_pixels)


def test_a_subclass_may_read_its_own_recordings():
    class Simulated(TrackFiles):
        source = "a simulation"

        def recordings(self):
            return [simulate_crowd(200)]

    splits = Simulated(write_rows("t.txt", ROWS), batch_size=1).load()
    other = Simulated(Path("t.txt"), batch_size=1).load_for(replace(splits.info, content="another"))
    assert len(other.test) > len(splits.train) > 0


def test_no_window_crosses_a_cut():
    splits = load(write_rows("t.txt", [(t, 1, t * t / 1000, 0) for t in range(200)]), observed=3, predicted=2)
    first_times = {
        name: ((everything(getattr(splits, name)).future[:, 0, 0, 0] * 1000 - 1) / 2 - 2).round().tolist()
        for name in ("train", "val", "test")
    }
    assert first_times == {"train": [*range(136)], "val": [*range(140, 166)], "test": [*range(170, 196)]}


def test_neighbours_are_the_nearest_within_the_radius():
    rows = [
        (t, name, t / 2, y) for t in range(200) for name, y in {"me": 0, "near": 1, "next": -3, "too far": 9}.items()
    ]
    past = everything(load(write_rows("t.txt", rows), neighbours=3).train).past
    mine = past.positions[0]  # "me" sorts first
    assert mine[:, -1].tolist() == [[0, 0], [0, 1], [0, -3], [0, 0]] and mine[1, 0].tolist() == [-3.5, 1]
    assert past.seen[0, :, -1].tolist() == [True, True, True, False]


def test_min_observed_admits_late_starts_and_gaps():
    path = write_rows("t.txt", [(t, 1, t / 2, 0) for t in range(200) if t != 50])
    whole, partial = (load(path, observed=4, predicted=2, min_observed=least).train for least in (None, 2))
    assert len(partial) - len(whole) == 2 + 3  # two late starts, and three histories that hold the gap
    batch = everything(partial)
    torch.testing.assert_close(constant_velocity(batch.past, 2), batch.future[:, 0])


FORMS = {
    "unsorted": lambda: write_rows("f.txt", ROWS[::-1]),
    "text ids": lambda: write_rows("f.txt", [(f, f"ped{i}", x, y) for f, i, x, y in ROWS]),
    "other frame numbers": lambda: write_rows("f.txt", [(f * 6 + 780, i, x, y) for f, i, x, y in ROWS]),
    "seconds": lambda: write_rows("f.csv", [("time", "id", "x", "y"), *((f"{f / 30:.3f}", *r) for f, *r in ROWS)], ","),
    "height last": lambda: write_rows("f.txt", [(*row, 1.5 + row[1] / 100) for row in ROWS]),
    "height between": lambda: write_rows("f.txt", [(f, i, x, 0, y) for f, i, x, y in ROWS]),
    "y is the height": lambda: write_rows(
        "f.txt", [("frame", "id", "x", "y", "z"), *((f, i, x, 0.9 + f % 2 / 50, y) for f, i, x, y in ROWS)]
    ),
    "a row of units": lambda: write_rows(
        "f.csv",
        [("t", "id", "x", "y"), ("s", "", "[cm]", "[cm]"), *((f, i, x * 100, y * 100) for f, i, x, y in ROWS)],
        ",",
    ),
    "an empty row of units": lambda: write_rows(
        "f.csv",
        [("t", "id", "x/cm", "y/cm"), ("-", "", "-", "-"), *((f, i, x * 100, y * 100) for f, i, x, y in ROWS)],
        ",",
    ),
    "header in any order": lambda: write_rows(
        "f.csv", [("Y", "note", "Track ID", "X", "Frame"), *((y, "", i, x, f) for f, i, x, y in ROWS)], ","
    ),
    "decimal commas": lambda: write_rows("f.csv", [[str(v).replace(".", ",") for v in row] for row in ROWS], ";"),
    "laboratory": lambda: write_rows(
        "f.txt",
        [
            ["# framerate: 2.5 fps"],
            ["# id frame x/cm y/cm z/cm"],
            *((i, f, x * 100, y * 100, 170) for f, i, x, y in ROWS),
        ],
    ),
    "trajnet": lambda: write_rows(
        "f.ndjson", [['{"scene": {}}'], *([json.dumps({"track": dict(zip("fpxy", r, strict=True))})] for r in ROWS)]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_windows(form):
    assert load(FORMS[form]()).fingerprint == load(write_rows("clean.txt", ROWS)).fingerprint


def test_options_name_columns_and_units_outright():
    path = write_rows("f.txt", [(i, f, x / 0.3048, y / 0.3048) for f, i, x, y in ROWS])
    assert load(path, columns=[1, 0, 2, 3], unit="ft").fingerprint == load(write_rows("clean.txt", ROWS)).fingerprint


@pytest.mark.parametrize("fps", [25, 23.98])
def test_resampling_is_exact_for_steady_motion_and_never_looks_ahead(fps):
    def resampled(rows):
        return read_recording(write_rows("t.txt", rows), TableOptions()).resampled(0.4 * fps)

    steady = resampled([(f, 1, f / fps, 0) for f in range(500)])
    assert steady.positions[:, 0] == pytest.approx(0.4 * np.arange(len(steady.times)))
    swerving = resampled([(f, 1, f / fps, 9 * (f > 20 * 0.4 * fps)) for f in range(500)])
    assert (swerving.positions[:21] == steady.positions[:21]).all() and swerving.positions[21, 1] == 9


@needs_data("samples")
@pytest.mark.parametrize(
    ("name", "options", "people", "first"),
    [
        ("eth_original_obsmat.txt", {}, 360, (8.4568443, 3.5880664)),
        ("trajnetpp_crowds_zara01.ndjson", {}, 148, (5.35, -2.99)),
        ("dut_intersection_01_ped.csv", {"fps": 23.98, "observed": 2, "predicted": 1}, 13, (5.5522943, 7.7300829)),
    ],
)
def test_real_files_are_read(name, options, people, first):
    data = TrackFiles(data_home() / "samples" / name, batch_size=1, **options)
    (recording,) = data.recordings()
    assert len(recording.ids) == people and recording.positions[0] == pytest.approx(first)
    strides = everything(data.load().train).future[:, 0, 0].norm(dim=1)
    assert 0.25 < strides.median() < 0.7  # walking pace


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS[:5], ROWS[2], *ROWS[5:]], "line 6: id 0 is in frame 2 twice; see also line 3"),
        ([*ROWS[:5], (900, 1, "nan", 0)], "line 6: .* not finite"),
        ([*ROWS[:5], (900, 1, 0, "-inf")], "line 6: .* not finite"),
        ([*ROWS[:5], (900, 1, 0, "north")], "line 6: the y is 'north'"),
        ([*ROWS[:5], (900, 1, "1,200", 0.5)], "line 6: the x is '1,200'"),
        ([*ROWS[:5], (900, "0.0", 1, 1)], "ids 0 and 0.0"),
        (ROWS[:11], "longest track has 11"),
        (ROWS[:25], "too short to split"),
        ([(i, f, x, y) for f, i, x, y in ROWS], r"data.columns=\[1,0,2,3\]"),
        ([(*row, row[2] + row[3]) for row in ROWS], "5 columns, and no header"),
        ([("frame", "id", "x [px]", "y [px]"), ("s", "", "m", "m"), *ROWS], "different units, m and px"),
        ([("frame", "id", "x [yd]", "y [yd]"), *ROWS], "data.unit"),
    ],
)
def test_faulty_files_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        load(write_rows("t.txt", rows))


def test_the_ground_is_told_from_the_whole_file():
    rows = [(t, 1, min(t, 320) / 2, max(0, t - 320) / 2) for t in range(500)]
    path = write_rows("t.txt", [("frame", "id", "x", "y", "z"), *((*row, 1.7 + row[0] % 2 / 50) for row in rows)])
    assert load(path).fingerprint == load(write_rows("clean.txt", rows)).fingerprint


def test_a_ground_that_may_be_either_is_asked_about():
    path = write_rows("t.txt", [("frame", "id", "x", "y", "z"), *((*row, 2 * row[3]) for row in ROWS)])
    with pytest.raises(InputError, match=r"\[0,1,2,3\]: .* x, y\n.*\[0,1,2,4\]: .* x, z"):
        load(path)


@pytest.mark.parametrize(
    ("name", "delimiter", "row"),
    [
        (
            "annotations.txt",
            " ",
            lambda f, i, x, y, shown: (i, x - 4, y - 6, x + 4, y + 6, f, 1 - shown, 0, 1, '"Biker"'),
        ),
        ("gt/gt.txt", ",", lambda f, i, x, y, shown: (f, i, x - 4, y - 12, 8, 12, shown, 1, 0.8)),
        ("mot15.txt", ",", lambda f, i, x, y, shown: (f, i, x - 4, y - 12, 8, 12, shown, -1, -1, -1)),
    ],
)
def test_boxes_of_stanford_drone_and_mot(name, delimiter, row):
    pixels = [(f, i, round(1000 * x), round(1000 * y)) for f, i, x, y in ROWS]
    for folder in ("d/gt", "d/det"):
        Path(folder).mkdir(parents=True)
    Path("d/det/det.txt").write_text("1,-1,5,5,8,12,0.9,-1,-1,-1\n")
    write_rows(f"d/{name}", [row(0, 99, 5, 5, 0), *(row(*each, 1) for each in pixels)], delimiter)
    assert load("d", unit="mm").fingerprint == load(write_rows("clean.txt", ROWS)).fingerprint
    as_they_are = load("d")
    assert as_they_are.info.in_pixels and as_they_are.fingerprint == load(write_rows("px.txt", pixels)).fingerprint
