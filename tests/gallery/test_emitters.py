from pathlib import Path

import pytest
import torch

from lehr.testing import check_contract
from support import ROOT, example, record

FOLDER = ROOT / "examples" / "emitters"


emitters = example("emitters")


def test_a_spot_has_the_emitters_photons_position_and_width(emitters):
    spot = emitters.expected_counts(torch.tensor([[8.3, 11.6]]).double(), torch.tensor([500.0]).double())
    spot, pixels = spot - emitters.BACKGROUND, torch.arange(emitters.SIDE)
    assert spot.sum().item() == pytest.approx(500)
    for profile, centre in ((spot.sum(1) / 500, 8.3), (spot.sum(0) / 500, 11.6)):
        assert (profile * pixels).sum().item() == pytest.approx(centre)
        assert (profile * (pixels - centre) ** 2).sum().item() == pytest.approx(emitters.SIGMA**2 + 1 / 12)


def test_the_bound_of_a_bright_emitter_is_the_spots_variance_over_its_photons(emitters):
    bound = emitters.cramer_rao(torch.tensor([[9.2, 10.4]]), torch.tensor([1e6]))
    torch.testing.assert_close(bound, torch.full((1, 2), (emitters.SIGMA**2 + 1 / 12) / 1e6), rtol=0.01, atol=0)


def test_maximum_likelihood_on_a_grid_attains_the_bound_over_a_background(emitters):
    position, photons = torch.tensor([[9.2, 10.4]]), torch.tensor([300.0])
    frames = torch.poisson(emitters.expected_counts(position, photons).expand(4000, -1, -1)).flatten(1)
    shifts = torch.cartesian_prod(*[torch.linspace(-0.4, 0.4, 41)] * 2)
    means = emitters.expected_counts((position + shifts)[:, None], photons).flatten(1)
    errors = shifts[(frames @ means.log().T - means.sum(1)).argmax(1)]
    torch.testing.assert_close(errors.square().mean(0), emitters.cramer_rao(position, photons)[0], rtol=0.08, atol=0)


@pytest.mark.slow
def test_the_emitters_are_found_with_an_error_near_the_bound(lehr):
    short = ["model.frames=4000", "model.batch_size=8", "trainer.max_steps=900"]
    lehr("train", "--config-dir", FOLDER, "model=emitters", *short, "seed=1", "logger=none", "run_dir=run")
    metrics = record()["metrics"]
    assert metrics["test/jaccard"] > 0.98
    assert 0.95 < metrics["test/error"] / metrics["test/bound"] < 1.3  # the nearest pixel's centre would give 4.3
    assert Path("run/emitters.png").is_file()


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    check_contract(["model=emitters", "model.width=4", "model.frames=64"], tmp_path, [FOLDER])
