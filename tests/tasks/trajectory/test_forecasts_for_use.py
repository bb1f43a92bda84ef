"""Forecasts from any frame, and the warning that tested tracks were trained on."""

import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

from families import FAMILIES
from lehr.tasks.trajectory import overlap
from lehr.tasks.trajectory.crowd import simulate_crowd
from support import needs_data, walkers, write_rows

BRIEF = ["trainer.max_steps=3", "logger=none"]

pytestmark = pytest.mark.slow


@pytest.fixture
def run(lehr, tmp_path):
    lehr("train", *FAMILIES["trajectory"](tmp_path), *BRIEF, "run_dir=run")


def asked(lehr, rows, *more):
    return lehr("predict", "run", f"input={write_rows('in.txt', rows)}", *more, "--json").json()


@pytest.mark.parametrize("step", [1, 2.5])
def test_each_frames_forecasts_are_those_of_the_file_cut_there(lehr, run, step):
    rows, options = walkers(people=4), [f"frame_step={step}", "samples=2"]
    every = asked(lehr, rows, "frame=all", *options)
    assert len(every) == len(rows) * 2 * 12
    for frame in (0, 13, 31, 47):
        alone = asked(lehr, [row for row in rows if row[0] <= frame], *options)
        assert alone == [row for row in every if row["from_frame"] == frame]
    assert asked(lehr, rows, "frame=[47,13]", *options) == [row for row in every if row["from_frame"] in (13, 47)]


def test_a_row_says_when_it_is_for(lehr, run):
    rows = [(10 * frame + 5, *rest) for frame, *rest in walkers(people=1)]
    assert "taken to last 0.4 s" in lehr("predict", "run", f"input={write_rows('in.txt', rows)}", "out=out.csv").out
    found = asked(lehr, rows, "frame=105", "samples=1", "fps=20")
    assert [(row["from_frame"], row["frame"], row["time"]) for row in found] == [
        (105, 105 + 10 * n, n / 2) for n in range(1, 13)
    ]
    assert 0 < found[0]["spread"] < found[-1]["spread"]


def test_fps_resamples_to_the_runs_own_seconds(lehr, tmp_path):
    lehr("train", *FAMILIES["trajectory"](tmp_path), "data.fps=2", "data.step_seconds=0.5", *BRIEF, "run_dir=run")
    first = asked(lehr, [(frame, 1, frame / 30, 0) for frame in range(200)], "fps=30")[0]
    assert (first["frame"], first["time"]) == (199 + 15, 0.5) and first["x"] == pytest.approx(214 / 30, abs=0.2)


def test_trajnet_lines_hold_the_tables_rows_and_are_not_read_as_tracks(lehr, run):
    source = write_rows("in.txt", [(10 * frame, f"{person}.0", x, y) for frame, person, x, y in walkers(people=2)])
    for name in ("out.csv", "out.ndjson"):
        lehr("predict", "run", f"input={source}", "frame=[100,110]", "samples=3", f"out={name}")
    lines = [json.loads(line) for line in Path("out.ndjson").read_text().splitlines()]
    scenes, tracks = ([line[key] for line in lines if key in line] for key in ("scene", "track"))
    assert [tuple(scene.values()) for scene in scenes] == [
        (n, n % 2, 30 + n // 2 * 10, 220 + n // 2 * 10, 2.5, 0) for n in range(4)
    ]
    with Path("out.csv").open() as file:
        rows = [[float(row[key]) for key in ("frame", "id", "x", "y", "sample")] for row in csv.DictReader(file)]
    assert [[track[key] for key in ("f", "p", "x", "y", "prediction_number")] for track in tracks] == rows
    assert [track["scene_id"] for track in tracks] == [n for n in range(4) for _ in range(36)]
    assert "no positions" in lehr.refuses("predict", "run", "input=out.ndjson")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frame=10.5"], "anyone: 10, 11"),
        (["frame=last"], "frame=last"),
        (["frame=all", "picture=p.png"], "one frame"),
        (["frame_step=2.4", "out=out.ndjson"], "frame_step=2"),
        (["picture=out.csv"], "is the file of forecasts"),
        (["samples=21"], "makes 20"),
        (["class_column=4"], "without classes"),
    ],
)
def test_faulty_questions_are_refused(lehr, run, arguments, message):
    assert message in lehr.refuses("predict", "run", "input=tracks.txt", "out=out.csv", *arguments)
    assert not Path("out.csv").exists()


def test_eval_warns_of_tracks_that_were_trained_on_under_any_name(lehr, run):
    renamed = [(frame + 900, f"p{person}", x, y) for frame, person, x, y in walkers() if frame < 60]
    assert (
        "trained on about 100% of copy.txt" in lehr("eval", "run", f"data.path={write_rows('copy.txt', renamed)}").err
    )
    other = [(frame, person, x, y + 0.5) for frame, person, x, y in walkers()]
    assert "trained on" not in lehr("eval", "run", f"data.path={write_rows('other.txt', other)}").err
    assert "trained on" not in lehr("eval", "run").err


def test_eval_warns_once_of_another_split(lehr, run):
    said = lehr("eval", "run", "data.test_fraction=0.45").err
    assert "Test figures will be too good" in said and "may have trained" not in said


def test_eval_knows_a_cut_that_begins_between_two_steps(lehr, tmp_path):
    rows = [(frame, 1, frame / 9, round(math.sin(frame / 70), 4)) for frame in range(2000)]
    arguments = [*FAMILIES["trajectory"](tmp_path), f"data.path={write_rows('dense.txt', rows)}", "data.frame_step=10"]
    lehr("train", *arguments, *BRIEF, "run_dir=run")
    assert "about 100% of cut.txt" in lehr("eval", "run", f"data.path={write_rows('cut.txt', rows[203:900])}").err


def test_a_warm_start_warns_of_held_out_tracks_that_its_parent_trained_on(lehr, run, tmp_path):
    start = write_rows("start.txt", [row for row in walkers() if row[0] < 100])
    arguments = [*FAMILIES["trajectory"](tmp_path), f"data.path={start}", "data.observed=8", "data.min_observed=2"]
    said = lehr("train", *arguments, "data.val_fraction=0.2", "data.test_fraction=0.2", *BRIEF, "init_from=run").err
    assert "parent trained on about 100% of the held-out tracks" in said


@needs_data("eth_ucy")
def test_eval_warns_of_a_scene_that_was_trained_on(lehr):
    small = ["model=trajectory", "model.hidden=4", "model.width=4", "model.kde_samples=3", "model.region_points=0"]
    assert "trained on" not in lehr("train", *small, "data=eth_ucy", "data.scene=eth", *BRIEF, "run_dir=run").err
    assert "% of biwi_hotel.txt" in lehr("eval", "run", "data.scene=hotel").err


def test_a_sketch_estimates_the_share_of_a_large_overlap():
    crowd = simulate_crowd(2000)
    trained_on = overlap.sketch([crowd.where(crowd.times < 1500)])
    shares = [overlap.share_in(trained_on, overlap.sketch([crowd.where(crowd.times >= t)])) for t in (0, 1000, 1500)]
    assert shares == pytest.approx([0.75, 0.5, 0], abs=0.05) and shares[2] == 0
    assert overlap.share_in(trained_on, overlap.sketch([replace(crowd, positions=crowd.positions[:, ::-1])])) == 0
