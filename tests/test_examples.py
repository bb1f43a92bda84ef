"""The examples that are ordinary Lightning code."""

import ast
import math

import pytest
import torch

import lehr as library
from lehr.testing import check_contract
from support import ROOT

CLASSIFIER, GAN = ROOT / "examples/plain_classifier", ROOT / "examples/plain_gan"

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("folder", [CLASSIFIER, GAN], ids=lambda folder: folder.name)
def test_they_know_nothing_of_lehr(folder):
    (source,) = folder.glob("*.py")
    imports = [
        node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert imports and not any("lehr" in ast.unparse(node) for node in imports)
    assert not any("lehr" in path.read_text() or "@package" in path.read_text() for path in folder.rglob("*.yaml"))


def test_the_classifier_beats_the_best_straight_line():
    run = library.train("model=mlp", "data=moons", "trainer.max_epochs=5", "logger=none", config_dirs=[CLASSIFIER])
    data = run.datamodule()
    data.setup("test")
    points, labels = data.test[:]
    angles = torch.linspace(0, 2 * math.pi, 360)
    heights = points @ torch.stack([angles.cos(), angles.sin()])
    best_line = ((heights[None] > heights[:, None]) == labels[:, None]).float().mean(1).max()
    accuracy = (run.model()(points).argmax(1) == labels).float().mean()
    assert run.metrics["test/accuracy"] == pytest.approx(accuracy) and accuracy > best_line + 0.03


def test_the_gan_finds_every_mode():
    arguments = ["model=gan", "data=ring", "trainer.max_epochs=20", "monitor.metric=val/distance", "logger=none"]
    run = library.train(*arguments, config_dirs=[GAN])
    angles = torch.arange(8) * math.pi / 4
    distances = torch.cdist(run.model()(4000), 2 * torch.stack([angles.cos(), angles.sin()], dim=1))
    shares = (distances < 0.3).float().mean(0)  # within three deviations
    assert shares.sum() > 0.6  # points spread evenly over the circle give 8 · 0.6 / 4π = 0.38
    assert shares.min() > 1 / 24
    assert run.metrics["val/distance"] < 0.4  # a generator that stays at the centre has nearly 4


def test_the_classifier_meets_the_contract(tmp_path):
    arguments = ["model=mlp", "data=moons", "data.count=200", "monitor.metric=val/accuracy", "monitor.mode=max"]
    check_contract(arguments, tmp_path, [CLASSIFIER])


def test_the_gan_meets_the_contract(tmp_path):
    check_contract(["model=gan", "data=ring", "data.count=384", "monitor.metric=val/distance"], tmp_path, [GAN])
