"""What a release has, every later one keeps. `python tests/released/freeze.py` adds to what is frozen."""

import json
import shutil
from pathlib import Path

import pytest

from families import FAMILIES, prediction_arguments
from released.freeze import HERE, public_interface
from support import logged, record


def test_no_command_config_key_or_exported_name_has_gone():
    frozen, now = set((HERE / "interface.txt").read_text().splitlines()), public_interface()
    assert not frozen - now
    assert not now - frozen, "freeze the new names: python tests/released/freeze.py"


def test_a_forecaster_of_format_1_goes_on_under_the_command_that_began_it(lehr, tmp_path):
    shutil.copytree(HERE / "format1/trajectory", "run")
    again = [*FAMILIES["trajectory"](tmp_path), "trainer.max_steps=2", "trainer=cpu", "logger=none", "run_dir=run"]
    before = record()["metrics"]
    assert "older than model.heads" in lehr("train", *again).err and record()["metrics"] == before
    assert "test/coverage_90" in lehr("eval", "run", again[2], "model.region_points=100", "--json").json()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_of_format_1_opens_predicts_and_resumes(lehr, tmp_path, family):
    shutil.copytree(HERE / "format1" / family, "run")
    expected = json.loads(Path("run/expected.json").read_text())
    found = lehr("predict", "run", *prediction_arguments(family), "--json").json()[: len(expected)]
    for row, wanted in zip(found, expected, strict=True):
        assert {key: row[key] for key in wanted} == {k: pytest.approx(v, abs=1e-4) for k, v in wanted.items()}
    data = next(argument for argument in FAMILIES[family](tmp_path) if argument.startswith("data.path="))
    metrics = lehr("eval", "run", data, "--json").json()
    assert {name: record()["metrics"][name] for name in metrics} == pytest.approx(metrics, rel=1e-3, abs=1e-4)
    assert lehr("report", "run", "--json").json()[0]["name"] == family
    assert "at step 2" in lehr("resume", "run", data, "trainer.max_steps=3").err
    assert list(logged(key="train/loss")) == [2, 3]
