import csv
from pathlib import Path

import pytest
import torch

from families import FAMILIES
from lehr.tasks.image import VQVAE
from lehr.tasks.image.noise import Noise
from support import logged, record


@pytest.mark.parametrize("pixel", [0.0, 0.25, 1.0])
def test_means_and_variances(pixel):
    images = torch.full((500, 1, 20, 20), pixel)
    for kind, variance in (("gaussian", 0.04), ("poisson", 0.04 * pixel), ("fourier", 0.04)):
        noisy = Noise(kind, 0.2)(images)
        assert noisy.mean() == pytest.approx(pixel, abs=0.003) and noisy.var() == pytest.approx(variance, rel=0.02)


@pytest.mark.parametrize("mode", [(0, 0), (1, 2), (-2, 3), (3, 0), (3, 4)])
def test_a_fourier_mode_has_its_norm_and_only_its_conjugate(mode):
    wave = Noise("fourier", 0.5, mode)(torch.zeros(1, 1, 6, 7))[0, 0]
    assert wave.norm() == pytest.approx(0.5 * 42**0.5)
    found = {tuple(place) for place in (torch.fft.fft2(wave).abs() > 1e-3).nonzero().tolist()}
    assert found == {(mode[0] % 6, mode[1] % 7), (-mode[0] % 6, -mode[1] % 7)}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "metric"), [("vqvae", "psnr"), ("vq_transformer", "loss")])
def test_noise_is_for_training_alone_and_eval_draws_its_curves(lehr, tmp_path, model, metric):
    common = [*FAMILIES[model](tmp_path), "trainer.max_steps=40", "model.width=16", "logger=none"]
    lehr("train", *common, "run_dir=clean")
    lehr("train", *common, "data.noise=gaussian", "run_dir=run")
    assert logged(key="train/loss") != logged("clean", "train/loss")
    lehr("eval", "run", "robustness=out")
    with Path("out/curves.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row[metric]) for row in rows if row["level"] == "0"] == pytest.approx(
        [record()["metrics"][f"test/{metric}"]] * 3
    )
    assert len({row[metric] for row in rows}) > 3 and Path("out/robustness.png").exists()
    assert len(Path("out/fourier.csv").read_text().splitlines()) == 1 + 9 * 9


@pytest.mark.slow
def test_other_data_has_no_robustness_curves(lehr, tiny):
    lehr("train", *tiny)
    assert "as images do" in lehr.refuses("eval", "run", "robustness=out")


@pytest.mark.slow
def test_workers_never_run_the_first_stage_which_may_be_on_a_gpu(lehr, tmp_path, monkeypatch):
    encode = VQVAE.encode

    def outside_workers(self, images):
        assert torch.utils.data.get_worker_info() is None
        return encode(self, images)

    monkeypatch.setattr(VQVAE, "encode", outside_workers)
    common = [*FAMILIES["vq_transformer"](tmp_path), "data.noise=gaussian", "trainer.max_steps=6", "logger=none"]
    lehr("train", *common, "data.num_workers=1", "run_dir=run")
    lehr("train", *common, "run_dir=alone")
    assert logged(key="train/loss") == logged("alone", "train/loss")
