import itertools
import math
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.stats import binom
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from families import FAMILIES
from instrumented import MOONS, PLAIN, Fitted, fit, mlp, points, trainer_with
from lehr.callbacks import Certification, InputNoise
from lehr.core.smoothing import ABSTAINS, DiscreteNoise, GaussianNoise, certify, lower_bound
from lehr.errors import InputError
from lehr.testing import check_contract
from support import read_csv

pytestmark = pytest.mark.filterwarnings("ignore")


def test_binary_pixels_have_the_published_thresholds():
    noise = DiscreteNoise(0.2)
    assert [noise.threshold(radius) for radius in (1, 2, 3)] == pytest.approx([0.875, 0.96875, 0.9921875], abs=1e-12)
    assert [noise.radius(p) for p in (0.874, 0.876, 0.968, 0.969, 0.992, 0.9922)] == [0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize(("values", "level", "radius"), [(2, 0.35, 4), (3, 0.5, 2), (4, 0.3, 3), (5, 0.7, 3)])
def test_the_threshold_is_that_of_the_worst_classifier_by_a_linear_program(values, level, radius):
    samples = np.array(list(itertools.product(range(values), repeat=radius)))
    here, there = (np.where(samples == value, 1 - level, level / (values - 1)).prod(1) for value in (0, 1))
    worst = linprog(-here, [there], [0.5], bounds=(0, 1))
    assert DiscreteNoise(level, values).threshold(radius) == pytest.approx(-worst.fun)


def test_discrete_noise_keeps_a_pixel_or_draws_evenly_among_the_others():
    drawn = DiscreteNoise(0.3, 4)(torch.full((100_000,), 0.3))
    assert ((3 * drawn).round().long().bincount() / 1e5).tolist() == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.005)


@pytest.mark.parametrize(("hits", "trials"), [(1, 10), (70, 100), (1000, 1000)])
def test_at_the_lower_bound_so_many_hits_have_the_chance_alpha(hits, trials):
    assert binom.sf(hits - 1, trials, lower_bound(hits, trials, 0.001)) == pytest.approx(0.001)


@pytest.mark.parametrize("distance", [0.1, 0.5, 1.0])
def test_a_linear_classifiers_radius_is_just_under_the_distance_to_its_boundary(distance):
    normal = torch.tensor([0.6, -0.8, 0.0])
    found = certify(lambda x: (x @ normal > 0).long(), distance * normal, GaussianNoise(0.5), 200_000, 0.001, 50_000)
    assert found[0] == 1 and distance - 0.02 < found[1] <= distance


def test_it_abstains_on_the_boundary():
    assert certify(lambda x: (x[:, 0] > 0).long(), torch.zeros(2), GaussianNoise(1), 1000, 0.001) == (ABSTAINS, 0)


def test_no_change_within_an_l0_radius_turns_the_smoothed_majority_vote():
    guess, radius = certify(lambda x: (x.sum(1) > 3).long(), torch.ones(7), DiscreteNoise(0.2), 20_000, 0.001, 20_000)
    assert (guess, radius) == (1, 1)  # a majority of 7 survives with probability 0.9667
    kept, flipped = np.arange(8 - radius), np.arange(radius + 1)
    ones = np.convolve(binom.pmf(kept, 7 - radius, 0.8), binom.pmf(flipped, radius, 0.2))
    assert ones[4:].sum() > 0.5


def test_under_a_stock_trainer_the_curve_counts_examples_that_are_right_and_far_enough():
    layer = nn.Linear(1, 2, bias=False)
    layer.weight.data = torch.tensor([[-1.0], [1.0]])
    inputs, labels = torch.tensor([[-9.0], [0.0], [0.5], [1.0], [9.0]]), torch.tensor([0, 1, 1, 0, 1])
    certification = Certification(level=1.0, samples=5000)
    (metrics,) = trainer_with(certification).test(
        Fitted(layer), DataLoader(TensorDataset(inputs, labels), 2), verbose=False
    )
    most = NormalDist().inv_cdf(0.001 ** (1 / 5000))
    assert [certification.accuracy_at(radius) for radius in (0, 0.35, 0.5, most - 1e-9, 3.1)] == [0.6, 0.6, 0.4, 0.4, 0]
    assert metrics["test/certified/abstained"] == 0.2
    assert metrics["test/certified/mean_radius"] == pytest.approx((2 * most + 0.45) / 5, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "norm"), [("gaussian", float), ("discrete", int)])
def test_eval_certifies_with_the_noise_that_the_run_was_trained_with(lehr, tmp_path, noise, norm):
    noisy = [f"data.noise={noise}", "data.noise_level=0.2", "data.test_fraction=0.2", "model.shift=0", "model.width=8"]
    lehr("train", *FAMILIES["image_classifier"](tmp_path), *noisy, "trainer.max_steps=90", "logger=none", "run_dir=run")
    metrics = lehr("eval", "run", "certify=out", "samples=300", "examples=5", "--json").json()
    rows, level = read_csv("out/certificates.csv"), GaussianNoise(0.2) if norm is float else DiscreteNoise(0.2)
    assert [row["example"] for row in rows] == ["0", "2", "4", "5", "7"] and Path("out/certified.png").exists()
    assert 0 < max(norm(row["radius"]) for row in rows if row["radius"]) <= level.radius(0.001 ** (1 / 300)) + 1e-9
    assert metrics["test/certified/accuracy"] == float(read_csv("out/accuracy.csv")[0]["certified_accuracy"]) >= 0.6
    assert lehr("eval", "run", "certify=out", "samples=300", "examples=5", "--json").json() == metrics


@pytest.mark.slow
def test_a_plain_module_trains_with_noise_resumes_exactly_and_is_certified(lehr, tmp_path):
    check_contract([*MOONS, "callbacks=[default,input_noise]"], tmp_path, [PLAIN])
    assert (
        lehr("eval", "alone", "-cd", PLAIN, "certify=out", "labels=1", "--json").json()["test/certified/mean_radius"]
        > 0
    )
    assert "give noise_level=" in lehr.refuses("eval", "alone", "-cd", PLAIN, "certify=out", "noise=discrete")
    assert "from 0 to 1" in lehr.refuses(
        "eval", "alone", "-cd", PLAIN, "certify=out", "noise=discrete", "noise_level=0.1"
    )
    assert "samples= goes with certify=" in lehr.refuses("eval", "alone", "-cd", PLAIN, "samples=10")
    assert "cannot show a majority" in lehr.refuses("eval", "alone", "-cd", PLAIN, "certify=out", "samples=5")


def test_a_module_that_changes_its_inputs_in_place_gets_a_true_certificate():
    module, certification = Fitted(None), Certification(level=0.5)
    module.forward = lambda inputs: torch.cat([0 * inputs, inputs.sub_(1.0)], 1)
    trainer_with(certification).test(module, DataLoader([(torch.tensor([1.3]), 1)]), verbose=False)
    assert certification.rows[0][2] == 1 and 0.15 < certification.rows[0][3] <= 0.3


def test_training_inputs_get_new_noise_each_time():
    module, data = Fitted(mlp()), points(600)
    module.on_after_batch_transfer = lambda batch, _: [10 * batch[0], batch[1]]
    fit(module, data, InputNoise(level=0.3), batch_size=600, max_epochs=2)
    first, second = (inputs - 10 * data.tensors[0] for inputs, _ in module.batches)
    assert float(first.std()) == pytest.approx(0.3, rel=0.05) and torch.equal(module.batches[0][1], data.tensors[1])
    assert float((first - second).std()) == pytest.approx(0.3 * math.sqrt(2), rel=0.05)


@pytest.mark.slow
def test_what_is_no_classifier_of_real_numbers_is_refused(lehr, tiny):
    assert "real numbers" in lehr("train", *tiny, "callbacks=[default,input_noise]", "run_dir=noisy", code=2).err
    lehr("train", *tiny)
    assert "Certification does not suit" in lehr.refuses("eval", "run", "certify=out", "noise_level=0.1")
    with pytest.raises(InputError, match="leaves nothing"):
        InputNoise("discrete", 0.5)


@pytest.mark.parametrize(("inputs", "beyond"), [([-0.5, 1.0], "-0.5"), ([0.0, 255.0], "255")])
def test_discrete_noise_names_a_value_that_is_out_of_range(inputs, beyond):
    with pytest.raises(InputError, match=f"these reach {beyond}[.]$"):
        DiscreteNoise(0.1)(torch.tensor(inputs))
