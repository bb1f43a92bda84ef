import csv
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import chi2, gaussian_kde

from families import FAMILIES
from lehr.tasks.trajectory import Tracks, TrajectoryForecaster, metrics
from lehr.tasks.trajectory.crowd import simulate_crowd
from lehr.tasks.trajectory.forecaster import mutual_information
from lehr.tasks.trajectory.motion import closest_approach
from lehr.tasks.trajectory.network import Forecast
from lehr.tasks.trajectory.windows import Batch, Past, Windows
from support import logged, record, walkers, write_rows

SHAPE = Tracks(observed=8, predicted=12, neighbours=4, radius=3.0)
CROWD = simulate_crowd(60)


@pytest.fixture(params=[{}, {"heads": 3, "central": True}], ids=["pooling", "attention"])
def model(request):
    return TrajectoryForecaster(SHAPE, hidden=8, width=16, **request.param).eval()


def batch_of(recording, **options):
    windows = Windows([recording], SHAPE, min_observed=1, **options)
    return windows[torch.arange(len(windows))]


@torch.no_grad()
def forecasts(model, recording, **options):
    forecast = model.network(batch_of(recording, **options).past)
    return forecast.in_world(), forecast.log_prior, forecast.deviations


def test_changing_all_that_follows_the_present_changes_no_forecast(model):
    changed = replace(
        CROWD,
        positions=CROWD.positions
        + np.random.default_rng(0).normal(size=CROWD.positions.shape) * (CROWD.times > 30)[:, None],
    )
    at_30 = [
        i
        for i, row in enumerate(Windows([CROWD], SHAPE, min_observed=1).people[:, 0].tolist())
        if CROWD.times[row] == 30
    ]
    assert len(at_30) > 3 and not batch_of(CROWD).future[at_30, 0].equal(batch_of(changed).future[at_30, 0])
    for before, after in zip(forecasts(model, CROWD), forecasts(model, changed), strict=True):
        assert before[at_30].equal(after[at_30])


def test_nothing_before_the_observed_steps_matters(model):
    now = CROWD.where(CROWD.times <= 30)
    full, cut = (forecasts(model, recording, only_last=True) for recording in (now, now.where(now.times > 22)))
    torch.testing.assert_close(full, cut, rtol=0, atol=0)


@pytest.mark.parametrize("still", [[], [3], range(99)])
def test_the_worlds_origin_and_rotation_do_not_matter(model, still):
    positions = CROWD.positions.copy()
    for agent in still:  # one who stands still has no heading to turn by
        positions[CROWD.agents == agent] = positions[CROWD.agents == agent][:1]
    turn = np.array([[math.cos(2), math.sin(2)], [-math.sin(2), math.cos(2)]])
    paths, *rest = forecasts(model, replace(CROWD, positions=positions))
    moved_paths, *moved_rest = forecasts(model, replace(CROWD, positions=positions @ turn + [4.5e5, 5.4e6]))
    torch.testing.assert_close((moved_paths, moved_rest), (paths @ torch.tensor(turn).float(), rest), atol=1e-4, rtol=0)


def test_only_people_within_the_radius_matter(model):
    def with_other_at(y):
        pair = CROWD.where(CROWD.times < 0)
        times = np.tile(np.arange(8), 2)
        positions = np.column_stack([times / 2, np.repeat([0, y], 8)])
        pair = replace(pair, agents=np.repeat([0, 1], 8), times=times, positions=positions)
        return forecasts(model, pair, only_last=True)[0][0]

    assert with_other_at(3.1).equal(with_other_at(-50)) and not with_other_at(2.9).equal(with_other_at(3.1))


def test_a_forecast_does_not_depend_on_its_batch_or_on_unseen_steps(model):
    past = batch_of(CROWD).past
    assert not past.seen[:, 0].all()
    alone = [model.network(type(past)(*(part[i : i + 1] for part in past))).means for i in range(20)]
    torch.testing.assert_close(torch.cat(alone), model.network(past).means[:20], atol=1e-5, rtol=0)


def test_kde_nll_equals_scipys():
    samples = torch.randn(3, 200, 4, 2) @ torch.tensor([[1, 0.5], [0, 0.3]])
    truth = torch.randn(3, 4, 2) * torch.tensor([0.3, 1, 30])[:, None, None]
    expected = [
        -np.mean([max(-20, gaussian_kde(samples[i, :, t].T.double()).logpdf(truth[i, t].numpy())[0]) for t in range(4)])
        for i in range(3)
    ]
    assert metrics.kde_nll(samples, truth).tolist() == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_samples_follow_the_mixture(model):
    forecast = model.network(type(past := batch_of(CROWD).past)(past.positions[:2], past.seen[:2]))
    expected = (forecast.log_prior.exp()[..., None, None] * forecast.means).sum(1)
    torch.testing.assert_close(metrics.draw(forecast, 20_000).mean(1), expected, atol=0.02, rtol=0)


def mixture(means, deviations, chances, count):
    parts = (torch.tensor(each).float()[None, :, None].repeat(count, 1, 1, 1) for each in (means, deviations))
    return Forecast(*parts, torch.tensor(chances).log().repeat(count, 1), None, None)


def test_the_smallest_region_of_one_gaussian_is_the_chi_squared_law():
    truth = 2 * torch.randn(50, 2)
    found = metrics.smallest_region(mixture([[1, 0]], [[2, 0.7]], [1.0], 50), truth, 400)
    distances = ((truth - torch.tensor([1, 0])) / torch.tensor([2, 0.7])).square().sum(1)
    assert found.tolist() == pytest.approx(chi2(2).cdf(distances), abs=0.006)


@pytest.mark.slow
def test_regions_hold_a_mixtures_own_samples_as_often_as_they_say():
    forecast = mixture([[0, 0], [3, 1], [-1, 0]], [[0.2, 0.1], [1, 2], [3, 3]], [0.5, 0.3, 0.2], 20_000)
    drawn = torch.multinomial(forecast.log_prior[0].exp(), 20_000, replacement=True)
    truth = torch.normal(forecast.means[0, drawn, 0], forecast.deviations[0, drawn, 0])
    regions = metrics.smallest_region(forecast, truth, 400)
    assert [(regions < level).float().mean() for level in (0.5, 0.9)] == pytest.approx([0.5, 0.9], abs=0.015)


@torch.no_grad()
def test_the_figures_equal_a_plain_loop_over_windows():
    model = TrajectoryForecaster(SHAPE, hidden=8, width=16, central=True, miss_distance=1.0)
    batch = batch_of(CROWD)
    forecast, found = model(batch.past), model.metrics(model.tally(batch))
    assert (forecast.log_prior.argmax(1) == 0).all()
    ends = [
        [math.dist(path[-1], truth[-1]) for path in paths]
        for paths, truth in zip(forecast.in_world().tolist(), batch.future[:, 0].tolist(), strict=True)
    ]
    expected = {
        "fde": np.mean([each[0] for each in ends]),
        "miss_rate": np.mean([each[0] > 1 for each in ends]),
        "min_miss_rate": np.mean([min(each) > 1 for each in ends]),
    }
    assert 0 < expected["min_miss_rate"] < expected["miss_rate"] < 1
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_the_central_forecast_learns_the_median_of_a_fork():
    """After the same past, three in five go straight on, and the others turn by different amounts."""
    turns = torch.tensor([0, 0, 0, 0.2, 0.4]).repeat(8)
    steps = torch.arange(-7.0, 13)
    tracks = torch.stack([0.5 * steps.expand(40, -1), turns[:, None] * steps.relu()], dim=2)[:, None]
    batch = Batch(Past(tracks[:, :, :8], torch.ones(40, 1, 8, dtype=torch.bool)), tracks[:, :, 8:])
    plain = {"speed_range": 1, "noise": 0, "shortening": 0, "heads": 1, "central": True, "step_correlation": 1}
    model = TrajectoryForecaster(replace(SHAPE, neighbours=0), classes=12, hidden=4, width=16, **plain)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 300)
        optimizer.zero_grad()
        model.losses(batch)["loss"].backward()
        optimizer.step()
    with torch.no_grad():
        figures = model.metrics(model.tally(batch))
        ends = model(batch.past).in_world()[0, 0, -1]
    assert ends.tolist() == pytest.approx([6, 0], abs=0.1)
    assert figures["fde"] == pytest.approx(12 * float(turns.mean()), abs=0.05) and figures["min_fde"] < 0.3


def test_closest_approach_is_the_least_of_all_distances():
    places, velocities = 3 * torch.randn(99, 2), torch.randn(99, 2)
    times = torch.linspace(0, 12, 4001)[:, None, None]
    least = (places + times * velocities).norm(dim=2).amin(0)
    torch.testing.assert_close(closest_approach(places, velocities, 12)[1].norm(dim=1), least, atol=0.03, rtol=0)


def test_a_collision_needs_the_same_place_at_the_same_time():
    path = torch.tensor([[[0.0, 0], [1, 0]]]).repeat(3, 1, 1)
    others = torch.tensor([[[5, 5], [1, 0.19]], [[1, 0], [0, 0]], [[torch.nan] * 2, [1, 0.21]]])[:, None]
    assert metrics.collisions(path, others).tolist() == [True, False, False]


def test_mutual_information_runs_from_zero_to_the_log_of_the_classes():
    assert mutual_information(torch.randn(1, 4).log_softmax(1).repeat(9, 1)) == pytest.approx(0, abs=1e-6)
    assert mutual_information((50 * torch.eye(4)).log_softmax(1)) == pytest.approx(math.log(4))


@pytest.mark.parametrize(("floor", "correlation", "repeats"), [(0, 0, 1), (50, 0, 1), (0, 1, 12), (0, 0.5, 6.5)])
def test_the_loss_is_the_sum_of_its_logged_terms(floor, correlation, repeats):
    weights = {"kl_weight": 3, "information_weight": 5, "best_weight": 7, "likeliest_weight": 11}
    model = TrajectoryForecaster(SHAPE, kl_floor=floor, step_correlation=correlation, **weights)
    terms = model.losses(batch_of(CROWD))
    expected = terms["nll"] + 3 * repeats * max(terms["kl"], floor) - 5 * terms["mutual_information"]
    torch.testing.assert_close(terms["loss"], expected + 7 * terms["best_error"] + 11 * terms["likeliest_error"])


@pytest.fixture
def run(lehr, tmp_path):
    lehr("train", *FAMILIES["trajectory"](tmp_path), "trainer.max_steps=3", "logger=none", "run_dir=run")


@pytest.mark.slow
def test_it_learns_the_synthetic_crowd_under_the_default_schedules(lehr):
    shorter = ["data.steps=600", "trainer.max_steps=200", "schedules.lr.stepsize=100", "data.batch_size=64"]
    assert "synthetic" in lehr("train", "model=trajectory", *shorter, "logger=none", "run_dir=run").err
    assert record()["metrics"]["test/min_ade"] < 0.6 * record()["metrics"]["test/constant_velocity_ade"]
    assert logged(key="schedule/kl_weight")[200] == pytest.approx(1 / (1 + math.exp(2)))
    assert logged(key="schedule/lr")[100] == pytest.approx(0.003) and Path("run/media/forecasts.png").exists()


@pytest.mark.slow
def test_predict_forecasts_everyone_in_the_last_frame(lehr, run):
    rows = [(f, "walker", 5e5 + f / 20, 4e6) for f in range(0, 200, 10)] + [(190, "=new", 5e5, 4e6), (50, "gone", 0, 0)]
    lehr("predict", "run", f"input={write_rows('in.txt', rows)}", "out=new/out.csv", "picture=out.png")
    with Path("new/out.csv").open() as file:
        written = list(csv.DictReader(file))
    assert list(written[0])[:6] == ["id", "sample", "step", "x", "y", "probability"] and Path("out.png").exists()
    keys = [(row["id"], int(row["sample"]), int(row["step"])) for row in written]
    assert keys == [
        (name, sample, step) for name in ("'=new", "walker") for sample in range(20) for step in range(1, 13)
    ]
    assert (float(written[240]["x"]), float(written[240]["y"])) == pytest.approx((5e5 + 10, 4e6), abs=0.2)
    chances = [float(row["probability"]) for row in written[240::12]]
    assert sum(chances) == pytest.approx(1, abs=1e-5) and chances == sorted(chances, reverse=True)
    assert "is the input" in lehr.refuses("predict", "run", "input=in.txt", "out=in.txt")
    assert "nowhere" in lehr.refuses("predict", "run", "input=nowhere.txt")


@pytest.mark.slow
def test_predict_answers_in_the_inputs_unit_for_thousands(lehr, run):
    rows = [(f, i, 100 * (i % 50) + 40 * f, 100 * (i // 50)) for f in range(3) for i in range(2500)]
    lehr("predict", "run", f"input={write_rows('in.txt', rows)}", "unit=0.01", "out=out.csv")
    written = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    assert len(written) == 2500 * 20 * 12 and written[-12, 3:5] == pytest.approx((4900 + 120, 4900), abs=20)


@pytest.mark.slow
def test_plain_torch_loads_the_export(lehr, run):
    lehr("export", "run", "out=out")
    rows = lehr(
        "predict", "run", f"input={write_rows('in.txt', [(f, 1, f / 2 - 3.5, 0) for f in range(8)])}", "--json"
    ).json()
    script = (
        "import sys, torch\npositions, seen = torch.zeros(1, 9, 8, 2), torch.zeros(1, 9, 8, dtype=torch.bool)\n"
        "positions[0, 0, :, 0], seen[0, 0] = torch.arange(8) / 2 - 3.5, True\n"
        "offsets, _ = torch.export.load('out/forecaster.pt2').module()(positions, seen)\n"
        "assert 'lehr' not in sys.modules\nprint(*offsets[0, 0, -1].tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [*map(float, printed.split())] == pytest.approx([rows[11]["x"], rows[11]["y"]], abs=1e-4)


@pytest.mark.slow
def test_eval_tests_another_file_whole(lehr, run):
    result = lehr("eval", "run", f"data.path={write_rows('other.txt', walkers(people=2))}", "--json")
    assert "22 test windows" in result.err and result.json()["test/constant_velocity_ade"] > 0


def test_data_of_another_family_is_refused(lehr):
    assert "eth_ucy, sdd, synthetic_crowd, tracks" in lehr.refuses("train", "model=trajectory", "data=umls")
    assert "lr, kl_weight" in lehr.refuses("train", "model=trajectory", "schedule@schedules.margin=linear")
