import math
from pathlib import Path

import torch

from lehr.testing import check_contract
from support import ROOT, example, needs_data, record

FOLDER = ROOT / "examples" / "optical"


optical = example("optical")


def test_propagation_keeps_energy_and_can_be_undone(optical):
    field = torch.randn(3, 24, 40, dtype=torch.complex64)
    moved = optical.propagate(field, 20.0)
    assert (moved - field).abs().mean() > 0.5
    torch.testing.assert_close(moved.abs().square().sum((1, 2)), field.abs().square().sum((1, 2)))
    torch.testing.assert_close(optical.propagate(moved, -20.0), field)


def test_a_grating_finer_than_the_wavelength_dies_away(optical):
    grating = torch.tensor([[1, -1] * 4], dtype=torch.complex64)  # two periods a wavelength
    decay = math.exp(-math.tau * 0.25 * math.sqrt(2**2 - 1))
    torch.testing.assert_close(optical.propagate(grating, 0.25, pitch=0.25), decay * grating)


def test_a_slit_gives_fraunhofers_pattern(optical):
    width, distance, x = 21, 8000.0, torch.arange(-8192, 8192)
    slit = (x.abs() <= width // 2).to(torch.complex64)[None]
    intensity = optical.propagate(slit, distance)[0].abs().square()
    expected = width**2 / distance * torch.sinc(width * x / distance).square()
    lobes = x.abs() < 3 * distance / width
    torch.testing.assert_close(intensity[lobes], expected[lobes], rtol=0, atol=0.005 * expected.max())


def test_a_mask_shaped_as_a_lens_focuses_on_its_axis(optical):
    x = torch.arange(32.0) - 16
    lens = -math.tau * (x[:, None] ** 2 + x**2 + 30.0**2).sqrt()
    screen = optical.diffract(torch.ones(1, 32, 32), lens[None], 30.0)[0]
    assert screen[16, 16] == screen.max() > 100
    assert screen.sum() <= 32 * 32


@needs_data("fashion_mnist")
def test_the_masks_learn_to_classify_garments(lehr):
    short = ["model.layers=2", "trainer.max_steps=100", "trainer.limit_val_batches=2", "trainer.limit_test_batches=16"]
    lehr("train", "--config-dir", FOLDER, "model=optical", *short, "seed=1", "logger=none", "run_dir=run")
    metrics = record()["metrics"]
    assert metrics["test/accuracy"] > 0.65 and metrics["test/flat_mask_accuracy"] < 0.25
    assert Path("run/optical.png").is_file()


@needs_data("fashion_mnist")
def test_it_resumes_exactly(tmp_path):
    data = ["data.train_images=16", "data.batch_size=4", "trainer.limit_val_batches=1", "trainer.limit_test_batches=1"]
    check_contract(["model=optical", "model.layers=1", *data], tmp_path, [FOLDER])
