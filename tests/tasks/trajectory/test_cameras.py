"""Tracks as cameras give them: in pixels, in perspective, with kinds of agent, and over a picture."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lehr.errors import InputError
from lehr.tasks.trajectory import TrajectoryForecaster
from lehr.tasks.trajectory.data import TrackFiles
from support import checkpoint, record, walkers, write_rows

ROWS = walkers()
SMALL = ["model=trajectory", "data=tracks", "data.batch_size=30", "model.hidden=4", "model.width=8", "logger=none"]
TO_PICTURE = np.array([[30, 2, 500], [1, -25, 400], [0.002, 0.02, 1]])


def load(path, **options):
    return TrackFiles(Path(path), batch_size=1, **options).load()


def train(lehr, path, *more, steps=3, run="run"):
    return lehr("train", *SMALL, f"data.path={path}", f"trainer.max_steps={steps}", f"run_dir={run}", *more)


def column(rows, *names):
    return np.array([[row[name] for name in names] for row in rows])


def in_pixels(rows, factor=37.3):
    return [(frame, name, factor * x + 600, factor * y + 50) for frame, name, x, y in rows]


def in_perspective(rows):
    lifted = np.array([(x, y, 1) for _, _, x, y in rows]) @ TO_PICTURE.T
    return [(*row[:2], x / w, y / w) for row, (x, y, w) in zip(rows, lifted.tolist(), strict=True)]


def with_kinds(heading="class", spell=str):
    """Cars go four times as fast."""
    rows = [
        (f, i, x * (4 if i % 3 == 0 else 1), y, spell("car" if i % 3 == 0 else "walker")) for f, i, x, y in walkers(40)
    ]
    return [("frame", "id", "x", "y", heading), *rows]


@pytest.mark.slow
def test_pixels_and_metres_train_the_same_weights_and_give_the_same_forecasts(lehr):
    train(lehr, write_rows("m.txt", ROWS), steps=40, run="m")
    train(lehr, write_rows("px.txt", in_pixels(ROWS)), "data.unit=px", steps=40, run="px")
    torch.testing.assert_close(*(checkpoint(run, "last")["state_dict"] for run in ("m", "px")), rtol=0, atol=0)
    metres, pixels = (lehr("predict", run, f"input={run}.txt", "frame=100", "--json").json() for run in ("m", "px"))
    assert column(pixels, "x", "y", "spread") == pytest.approx(
        37.3 * column(metres, "x", "y", "spread") + (600, 50, 0), abs=2e-3
    )
    metres, pixels = record("m")["metrics"], record("px")["metrics"]
    assert pixels["test/ade"] == pixels["test/ade_px"] == pytest.approx(37.3 * metres["test/ade"], rel=1e-4)
    assert pixels["test/coverage_90"] == metres["test/coverage_90"] and "test/ade_px" not in metres


@pytest.mark.slow
def test_a_run_in_metres_takes_pixels_by_their_pace_or_by_a_scale(lehr):
    train(lehr, write_rows("m.txt", ROWS))
    asked = ["predict", "run", f"input={write_rows('px.txt', in_pixels(ROWS))}", "unit=px", "--json"]
    expected = 37.3 * column(lehr("predict", "run", "input=m.txt", "--json").json(), "x", "y") + (600, 50)
    scale = torch.load("run/data.pt")["scale"] * 37.3
    assert column(lehr(*asked, f"scale={scale}").json(), "x", "y") == pytest.approx(expected, abs=2e-3)
    assert "scale=3" in lehr.refuses(*asked, "frame=all")
    assert "By the pace" in (by_pace := lehr(*asked)).err
    assert column(by_pace.json(), "x", "y") == pytest.approx(expected, abs=1)
    tested = [
        lehr("eval", "run", *more, "--json").json()
        for more in (
            ["data.path=px.txt", "data.unit=px"],
            [f"data.path={write_rows('moved.txt', [(f, i, x + 1, y) for f, i, x, y in ROWS])}"],
        )
    ]
    assert tested[0]["test/ade_px"] == pytest.approx(37.3 * tested[1]["test/ade"], rel=0.01)


@pytest.mark.slow
def test_another_cameras_pixels_are_warned_of(lehr):
    train(lehr, write_rows("px.txt", [("frame", "id", "x [px]", "y [px]"), *in_pixels(ROWS)]))
    assert "set scale=" in lehr("predict", "run", f"input={write_rows('near.txt', in_pixels(ROWS, 200))}").err
    assert "test/ade_px" in lehr("eval", "run", "data.path=near.txt", "--json").json()
    in_metres = write_rows("m.txt", [("frame", "id", "x [m]", "y [m]"), *ROWS])
    assert "walker's metre is 0." in lehr("predict", "run", f"input={in_metres}").err
    assert "scale" not in lehr("predict", "run", f"input={write_rows('same.txt', in_pixels(ROWS))}").err


def test_the_scale_comes_from_the_training_tracks_and_from_those_who_move():
    walking = [(t, 1, 10 * min(t, 140) + 90 * max(0, t - 140), 5000 * (t == 50)) for t in range(200)]
    standing = [
        (t, i, *np.random.default_rng([t, i]).normal(500 * i, 0.3, 2).tolist())
        for t in range(200)
        for i in range(2, 30)
    ]
    info = load(write_rows("t.txt", walking + standing), unit="px").info
    assert (info.scale, info.radius) == pytest.approx((20, 100), rel=0.01)
    assert load("t.txt", unit="px", scale=7, radius=30).info.radius == 30


def test_files_in_pixels_and_in_metres_are_not_mixed():
    Path("d").mkdir()
    write_rows("d/a.txt", ROWS), write_rows("d/b.txt", [("frame", "id", "x/px", "y/px"), *ROWS])
    with pytest.raises(InputError, match=r"b.txt is in pixels, and .*a.txt is not"):
        load("d")


MATRIX = np.linalg.inv(TO_PICTURE)
MATRIX_FORMS = {
    "a list": MATRIX.tolist,
    "savetxt": lambda: np.savetxt("d/H.txt", -3 * MATRIX, header="from the calibration") or Path("d/H.txt"),
    "json": lambda: write_rows("d/H.txt", [[json.dumps(MATRIX.tolist())]]),
    "printed": lambda: write_rows("d/H.txt", [[np.array2string(MATRIX, precision=17, max_line_width=200)]]),
    "npy": lambda: np.save("d/H.npy", MATRIX) or Path("d/H.npy"),
    "decimal commas": lambda: write_rows(
        "d/H.csv", [[repr(v).replace(".", ",") for v in row] for row in MATRIX.tolist()], ";"
    ),
    "padded": lambda: write_rows("d/H.txt", [[f"{v:26.17e}" for v in row] + ["\r"] for row in MATRIX], " "),
}


@pytest.mark.parametrize("form", MATRIX_FORMS)
def test_a_homography_gives_the_tracks_on_the_ground(form, caplog):
    Path("d").mkdir()
    write_rows("d/tracks.txt", in_perspective(ROWS))
    assert load("d", homography=MATRIX_FORMS[form]()).fingerprint == load(write_rows("m.txt", ROWS)).fingerprint
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


def test_a_homography_may_lead_to_map_coordinates():
    far = np.array([[1, 0, 4.5e5], [0, 1, 5.4e6], [0, 0, 1]]) @ MATRIX
    (recording,) = TrackFiles(
        write_rows("t.txt", in_perspective(ROWS)), homography=far.tolist(), batch_size=1
    ).recordings()
    assert recording.positions == pytest.approx(np.array(ROWS)[:, 2:] + (4.5e5, 5.4e6), abs=1e-6, rel=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"homography": [[1, 0], [0, 1]]}, "three rows of three"),
        ({"homography": [[1, 2, 3], [2, 4, 6], [0, 0, 1]]}, "no inverse"),
        ({"homography": Path("nowhere.txt")}, "no such file"),
        ({"homography": [[1, 0, 0], [0, 1, 0], [1, 0, 0.1]]}, "beyond the horizon"),
        ({"homography": MATRIX.tolist(), "unit": "cm"}, "already gives metres"),
        ({"class_column": "sort"}, "no such column"),
        ({"class_column": 3}, "not its frame"),
        ({"background": Path("nowhere.png")}, "no such file"),
        ({"background": Path("t.txt")}, "not a picture"),
        ({"background": Path("scene.png")}, "set data.unit=px"),
        ({"background": Path("scene.png"), "background_extent": (100, 200, 0, 50)}, "tracks span -11.6 to 11.6"),
        ({"background_extent": (0, 1, 0, 1)}, "needs data.background"),
    ],
)
def test_faulty_settings_are_refused(options, message):
    Image.new("RGB", (64, 48)).save("scene.png")
    with pytest.raises(InputError, match=message):
        load(write_rows("t.txt", ROWS), **options)


def test_a_background_that_breaks_off_within_its_pixels_is_refused_by_name():
    Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400), dtype=np.uint8)).save("scene.png")
    before, _, after = Path("scene.png").read_bytes().rpartition(b"IDAT")
    Path("scene.png").write_bytes(before + bytes(4) + after)
    with pytest.raises(InputError, match=r"data\.background=scene\.png: it is not a picture"):
        load(write_rows("t.txt", ROWS), background=Path("scene.png"))


@pytest.mark.slow
def test_forecasts_through_a_homography_are_in_the_picture_and_on_the_ground(lehr):
    inline = f"homography={json.dumps(MATRIX.tolist(), separators=(',', ':'))}"
    train(lehr, write_rows("seen.txt", in_perspective(ROWS)), f"data.{inline}")
    rows = lehr("predict", "run", "input=seen.txt", "--json").json()
    on_ground = lehr("predict", "run", f"input={write_rows('m.txt', ROWS)}", "unit=m", "--json").json()
    assert column(rows, "ground_x", "ground_y") == pytest.approx(column(on_ground, "x", "y"), abs=1e-4)
    expected = in_perspective([(0, 0, row["x"], row["y"]) for row in on_ground])
    assert column(rows, "x", "y") == pytest.approx(np.array(expected)[:, 2:], abs=0.01)
    headed = write_rows("headed.txt", [("frame", "id", "x [m]", "y [m]"), *ROWS])
    assert "on the ground already" in lehr.refuses("predict", "run", f"input={headed}")
    assert lehr("predict", "run", "input=seen.txt", inline, "--json").json() == rows


def test_a_picture_is_drawn_from_the_forecasts_of_the_table():
    model, calls = TrajectoryForecaster(load(path := write_rows("t.txt", ROWS)).info, hidden=4, width=8), []
    model.network.register_forward_hook(lambda *_: calls.append(1))
    assert model.predict(Path(path), picture=Path("p.png")).table.rows and Path("p.png").exists() and len(calls) == 1


@pytest.mark.slow
def test_plots_lie_over_the_picture(lehr):
    def green(path):
        red, green, _ = np.asarray(Image.open(path).convert("RGB")).astype(int).T
        return (green > red + 100).mean()

    Image.new("RGB", (1200, 400), "lime").save("scene.png")
    train(lehr, write_rows("px.txt", in_pixels(ROWS)), "data.unit=px", "data.background=scene.png")
    lehr("predict", "run", "input=px.txt", "picture=over.png", "samples=1")
    assert green("run/media/scene.png") > 0.3 and green("over.png") > 0.3
    assert "is the background" in lehr.refuses("predict", "run", "input=px.txt", "picture=scene.png")
    Path("scene.png").rename("moved.png")
    assert "left out" in lehr("resume", "run", "trainer.max_steps=4").err
    assert "left out" in lehr("predict", "run", "input=px.txt", "picture=bare.png").err and green("bare.png") == 0
    lehr("predict", "run", "input=px.txt", "picture=again.png", "background=moved.png", "samples=1")
    assert green("again.png") > 0.3
    assert "picture=FILE" in lehr.refuses("predict", "run", "input=px.txt", "background=moved.png")


@pytest.mark.parametrize(
    ("heading", "spell", "column_named"),
    [("Agent Type", str.upper, "auto"), ("label", " {} ".format, "auto"), ("sort", str, "sort"), ("sort", str, 4)],
)
def test_a_class_column_is_found_however_it_is_spelt(heading, spell, column_named):
    clean = load(write_rows("clean.csv", with_kinds(), ","), class_column="auto")
    found = load(write_rows("t.csv", with_kinds(heading, spell), ","), class_column=column_named)
    assert found.fingerprint == clean.fingerprint != load("clean.csv").fingerprint
    assert found.info.kinds == ("car", "walker")


def test_the_figures_by_class_do_not_depend_on_the_order_of_the_totals():
    splits = load(write_rows("t.csv", with_kinds(), ","), class_column="auto")
    model = TrajectoryForecaster(splits.info, hidden=4, width=8)
    with torch.no_grad():
        totals = model.tally(splits.train[torch.arange(64)])
    assert "ade/car" in model.metrics(totals) and model.metrics(dict(sorted(totals.items()))) == model.metrics(totals)


def test_two_columns_that_may_be_the_class_are_named(caplog):
    path = write_rows("t.csv", [(*row, "kind" if row[0] == "frame" else "big") for row in with_kinds()], ",")
    assert load(path, class_column="auto").info.kinds == () and "any of class, kind" in caplog.text


def test_stanford_drones_labels_are_classes():
    rows = [(i, x - 4, y - 6, x + 4, y + 6, f, 0, 0, 1, ('"Biker"', '"Cart"')[i % 2]) for f, i, x, y in in_pixels(ROWS)]
    assert load(write_rows("annotations.txt", rows, " "), class_column="auto").info.kinds == ("biker", "cart")


@pytest.mark.slow
def test_the_class_conditions_the_model_and_splits_the_metrics(lehr):
    """Nothing in their past tells those who are about to stop from the others."""
    Path("d").mkdir()
    for split, people in {"train": 60, "val": 6, "test": 9}.items():
        kinds = ["bus" if i % 3 == 0 else "tram" for i in range(people)]
        rows = [
            (30 * i + t, i, min(t, 7 if k == "bus" else t) / 2, 0, k) for i, k in enumerate(kinds) for t in range(20)
        ]
        write_rows(f"d/{split}.csv", [("frame", "id", "x", "y", "class"), *rows], ",")
    train(lehr, "d", "model.width=32", "model.hidden=16", "optimizer.lr=0.02", "schedules.lr.stepsize=75", steps=150)
    found = record()["metrics"]
    assert found["test/constant_velocity_fde"] == 2 and max(found["test/fde/bus"], found["test/fde/tram"]) < 2
    assert found["test/ade"] == pytest.approx((found["test/ade/bus"] + 2 * found["test/ade/tram"]) / 3)
    assert [line.split(",")[:2] for line in Path("run/media/by_class.csv").read_text().split()[1:]] == [
        ["bus", "3"],
        ["tram", "6"],
    ]

    rows = [(t, i, t / 2, 50 * i, kind) for i, kind in enumerate(["Bus", "tram", "yak", ""]) for t in range(8)]
    asked = lehr(
        "predict",
        "run",
        f"input={write_rows('in.csv', [('frame', 'id', 'x', 'y', 'class'), *rows], ',')}",
        "samples=1",
        "--json",
    )
    ends = asked.json()[11::12]
    assert "no class yak" in asked.err and [end["class"] for end in ends] == ["bus", "tram", "unknown", "unknown"]
    assert [end["x"] for end in ends[:2]] == pytest.approx([3.5, 9.5], abs=2)

    lehr("export", "run", "out=out")
    positions, seen, kinds = torch.zeros(2, 9, 8, 2), torch.zeros(2, 9, 8, dtype=torch.bool), torch.zeros(2, 9).long()
    names = json.loads(Path("out/model.json").read_text())["class_names"]
    positions[:, 0, :, 0], seen[:, 0] = torch.arange(8) / 2 - 3.5, True
    kinds[:, 0] = torch.tensor([names.index("bus"), names.index("tram")])
    offsets, _ = torch.export.load("out/forecaster.pt2").module()(positions, seen, kinds)
    assert (offsets[:, 0, -1, 0] + 3.5).tolist() == pytest.approx([end["x"] for end in ends[:2]], abs=1e-4)
