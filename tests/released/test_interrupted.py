"""What the first release left half done. Beside each run lies its log when that release left it alone."""

import shutil
from pathlib import Path

import pytest

from families import FAMILIES
from lehr.storage.metrics import read_metrics
from lehr.tasks.graph import TransE
from released.freeze import HERE
from support import checkpoint, record


def repeatable(path):
    lines = read_metrics(Path(path))
    return [{key: value for key, value in line.items() if not key.startswith(("speed/", "memory/"))} for line in lines]


@pytest.mark.parametrize("family", ["transe", "bert"])
def test_an_interrupted_run_ends_as_it_would_have(lehr, tmp_path, family):
    shutil.copytree(HERE / "interrupted" / family, "run")
    data = next(argument for argument in FAMILIES[family](tmp_path) if argument.startswith("data.path="))
    assert "at step 7" in lehr("resume", "run", data).err
    assert (record()["status"], record()["step"]) == ("finished", 14)
    for line, unbroken in zip(repeatable("run/metrics.jsonl"), repeatable("run/unbroken.jsonl"), strict=True):
        assert line == pytest.approx(unbroken, rel=1e-3)  # another CPU rounds otherwise


def test_a_search_takes_more_trials(lehr, tmp_path):
    shutil.copytree(HERE / "interrupted" / "search", "run")
    FAMILIES["transe"](tmp_path)
    lehr("resume", "run", "sweep.trials=3")
    assert record("run/002")["status"] in ("finished", "pruned") and not Path("run/003").exists()


def test_a_checkpoint_loads_through_its_class():
    model = TransE.load_from_checkpoint(HERE / "format1/transe/checkpoints/best.ckpt")
    assert model.entities.weight.equal(checkpoint(HERE / "format1/transe", "best")["state_dict"]["entities.weight"])


def test_a_tracker_written_against_the_old_names_gets_the_log(lehr, tiny):
    Path("conf/logger").mkdir(parents=True)
    Path("conf/logger/printing.yaml").write_text("_target_: old_tracker.Printing")
    Path("old_tracker.py").write_text(
        "from lehr.runs.trackers.base import Tracker\n"
        "class Printing(Tracker):\n  def log(self, step, values): print('at', step, *values)\n"
    )
    assert "at 2 train/loss" in lehr("train", *tiny, "-cd", "conf", "logger=printing").out
