from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from sklearn.decomposition import NMF

from lehr.testing import check_contract
from support import ROOT, example, logged, record

FOLDER = ROOT / "examples/nmf"


nmf = example("nmf")


def train(lehr, *arguments):
    lehr("train", "--config-dir", FOLDER, "model=nmf", "seed=1", "logger=none", "run_dir=run", *arguments)
    return record()["metrics"]


def problem():
    """A matrix with no structure, and a start whose parts have unit length."""
    x, amounts, parts = (0.01 + torch.rand(shape, dtype=torch.float64) for shape in [(30, 20), (30, 3), (3, 20)])
    return x, amounts, torch.nn.functional.normalize(parts)


@pytest.mark.parametrize("beta", [-1, 0, 0.5, 1, 1.5, 2])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_neither_update_raises_the_loss_and_the_parts_keep_unit_length(nmf, beta, scale):
    x, amounts, parts = problem()
    x, losses = scale * x**4, []
    for _ in range(50):
        losses.append(nmf.divergence(x, amounts @ parts, beta))
        amounts = nmf.update_amounts(x, amounts, parts, beta)
        losses.append(nmf.divergence(x, amounts @ parts, beta))
        parts = nmf.update_parts(x, amounts, parts, beta)
        assert parts.norm(dim=1).tolist() == pytest.approx([1, 1, 1], abs=1e-9)
    assert all(after < before for before, after in pairwise(losses))


def test_newtons_method_finds_the_multiplier_that_bracketing_finds(nmf):
    x, amounts, parts = problem()
    falling, rising = amounts.T @ (x / (amounts @ parts)), amounts.sum(0)

    def row(mu):
        return parts[0] * (falling[0] / (rising[0] + mu * parts[0])).sqrt()

    mu = brentq(lambda mu: row(mu).norm().item() - 1, 1e-9 - (rising[0] / parts[0].max()).item(), 1e6)
    torch.testing.assert_close(nmf.update_parts(x, amounts, parts, 1)[0], row(mu))


@pytest.mark.slow
@pytest.mark.parametrize("beta", [0, 0.5, 1, 1.5, 2])
def test_it_reaches_the_loss_of_scikit_learn(nmf, beta):
    x, _ = nmf.simulate(samples=30, rank=3, bands=20)
    _, amounts, parts = problem()
    peer = NMF(3, init="custom", solver="mu", beta_loss=beta, max_iter=1500, tol=0)
    peer.fit(x.numpy(), W=np.array(amounts.tolist()), H=np.array(parts.tolist()))
    for _ in range(1500):
        amounts = nmf.update_amounts(x, amounts, parts, beta)
        parts = nmf.update_parts(x, amounts, parts, beta)
    expected = peer.reconstruction_err_**2 / 2 / x.numel()
    assert nmf.divergence(x, amounts @ parts, beta).item() == pytest.approx(expected, rel=0.005)


def test_a_beta_above_2_is_refused(nmf):
    with pytest.raises(ValueError, match="only up to 2"):
        nmf.NMF(beta=3)


@pytest.mark.slow
def test_training_never_raises_the_loss_and_finds_the_planted_parts(lehr):
    metrics = train(lehr, "model.samples=150", "trainer.max_steps=300")
    losses = list(logged(key="train/loss").values())
    assert len(losses) == 300 and losses == sorted(losses, reverse=True)
    assert metrics["test/worst_cosine"] > 0.99
    assert metrics["test/loss"] < 1.1 * metrics["test/planted_loss"]
    assert Path("run/nmf.png").is_file()


@pytest.mark.slow
def test_the_contract(tmp_path):
    check_contract(["model=nmf", "model.samples=8"], tmp_path, [FOLDER])
