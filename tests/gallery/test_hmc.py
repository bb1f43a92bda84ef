import math
from pathlib import Path
from statistics import mean

import pytest
import torch
from scipy import stats

from lehr.testing import check_contract
from support import ROOT, checkpoint, example, logged, record

FOLDER = ROOT / "examples/hmc"


hmc = example("hmc")


def train(lehr, *arguments):
    lehr("train", "--config-dir", FOLDER, "model=hmc", "seed=1", "logger=none", "run_dir=run", *arguments)
    return record()["metrics"]


def spring(q):
    return q.square().sum(1) / 2


def test_leapfrog_follows_a_spring_and_retraces_its_path(hmc):
    q, p = torch.randn(2, 4, 3, dtype=torch.float64)
    end_q, end_p = hmc.leapfrog(spring, q, p, 0.01, 100)
    torch.testing.assert_close(end_q, q * math.cos(1) + p * math.sin(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(hmc.leapfrog(spring, end_q, -end_p, 0.01, 100), (q, -p))


def test_rejections_keep_the_distribution_where_leapfrog_alone_would_not(hmc):
    q = start = torch.randn(20_000, 1)
    for _ in range(5):
        q, chance = hmc.transition(spring, q, 1.5, 3)
    assert 0.3 < chance.mean() < 0.8 and (q != start).float().mean() > 0.9
    assert stats.kstest(q[:, 0], "norm").statistic < 0.015
    assert hmc.leapfrog(spring, start, torch.randn_like(start), 1.5, 3)[0].var() > 1.2


def test_a_path_that_overflows_is_rejected(hmc):
    start = torch.randn(8, 2)
    q, chance = hmc.transition(spring, start, 1e10, 10)
    assert q.equal(start) and not chance.any()


def test_dual_averaging_finds_the_size_with_the_wanted_acceptance(hmc):
    trial, size, shortfall = torch.tensor([0.1, 0.1, 0.0])
    for t in range(1, 2001):
        shortfall = shortfall + 0.8 - (-trial).exp()  # a sampler that accepts exp(-size) of its moves
        trial, size = hmc.dual_averaging(shortfall, size, t)
    assert size.item() == pytest.approx(-math.log(0.8), rel=0.02)


def test_the_exact_posterior_is_the_one_that_the_energy_defines(hmc):
    model = hmc.HMC(dim=3, chains=1, leaps=1, warmup=1, keep=1, target=0.8)
    weights = torch.randn(10, 3)
    exact = stats.multivariate_normal(model.exact_mean, model.exact_covariance).logpdf(weights)
    constant = hmc.regression_energy(weights, *model.train_set[0]).numpy() + exact
    assert constant == pytest.approx(constant[0], abs=0.01)


@pytest.mark.slow
def test_the_draws_have_the_exact_posterior(lehr):
    metrics = train(lehr, "model.warmup=100", "model.keep=150", "trainer.max_steps=250")
    assert metrics["test/mean_error"] < 0.06 and metrics["test/covariance_error"] < 0.1
    assert metrics["test/log_density"] == pytest.approx(metrics["test/exact_log_density"], abs=0.01)
    state = checkpoint()["state_dict"]
    exact = stats.norm(state["exact_mean"][0], state["exact_covariance"][0, 0].sqrt())
    assert stats.kstest(state["draws"][..., 0].flatten(), exact.cdf).statistic < 0.03
    sizes, chances = (list(logged(key=f"train/{key}").values())[100:] for key in ("step_size", "acceptance"))
    assert len(set(sizes)) == 1 and mean(chances) == pytest.approx(0.8, abs=0.05)
    assert Path("run/hmc.png").is_file()


@pytest.mark.slow
def test_the_contract(tmp_path):
    check_contract(["model=hmc", "model.chains=4", "model.warmup=5", "model.keep=5"], tmp_path, [FOLDER])
