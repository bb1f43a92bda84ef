"""docs/tutorial.md, as it is written."""

import re
import statistics
from pathlib import Path

import pytest
from PIL import Image
from scipy import stats

from support import ROOT, config, record
from transcripts import agrees, run_examples


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows_and_its_table_has_students_intervals():
    examples = run_examples(ROOT / "docs/tutorial.md")
    for example in examples:
        assert agrees(example.shown, example.printed), f"{example.command}printed\n{example.printed}"

    (table,) = (example.printed for example in examples if "--markdown" in example.command)
    runs = sorted(Path("runs/lengths").glob("0*"))
    for dim in (32, 64, 128):
        scores = [record(run)["metrics"]["test/mrr"] for run in runs if config(run)["model"]["dim"] == dim]
        half = stats.t.ppf(0.975, 2) * statistics.stdev(scores) / 3**0.5
        row = re.search(rf"\| {dim} \| 3 \| (\**)(0\.\d+)\** ± (0\.\d+)", table)
        assert (float(row[2]), float(row[3])) == pytest.approx((statistics.mean(scores), half), abs=0.0051)
        assert bool(row[1]) == (dim == 128)
    assert Image.open("curves.png").width == 3.25 * 300
    assert not list(Path("runs").rglob("last.ckpt")) and len(list(Path("runs").rglob("best.ckpt"))) == 11
