"""docs/a-study.md, as it is written."""

import re
import statistics
from pathlib import Path

import pytest
from PIL import Image
from scipy import stats

from support import ROOT, checkpoint, commands, config, logged, needs_data, record

PAGE = ROOT / "docs/a-study.md"


@needs_data("codex_s")
def test_the_study_gives_what_its_page_says(lehr):
    said = {}
    for words in commands(PAGE):
        if words[0] == "resume":
            before = record("runs/fast")["metrics"]["val/mrr"]
        said[" ".join(words)] = lehr(*words, *["logger=none"] * (words[0] == "train")).out

    def out(part):
        (found,) = (text for command, text in said.items() if part in command)
        return found

    assert re.findall(r"runs/\w+", out("runs --sort")) == ["runs/fast", "runs/slow"]
    assert re.search(r"optimizer.lr +0.003 +0.03\n", out("diff")) and "model." not in out("diff")
    fast, tuned = record("runs/fast"), record("runs/tuned")
    assert fast["changes"][0]["keys"]["trainer.max_steps"] == [200, 300] and fast["metrics"]["val/mrr"] >= before
    assert (tuned["parent"]["id"], tuned["parent"]["step"]) == (fast["id"], fast["best_step"])
    old, new = (checkpoint(f"runs/{run}", "best")["state_dict"] for run in ("fast", "tuned"))
    assert [name for name in old if not old[name].equal(new[name])] == ["relations.weight"]

    scores = {0.003: {}, 0.03: {}}
    for run in sorted(Path("runs/rates").glob("0*")):
        scores[config(run)["optimizer"]["lr"]][config(run)["data"]["fold"]] = record(run)["metrics"]["test/mrr"]
        assert list(logged(run, "val/mrr")) == [50, 100, 150, 200]
    assert all(scores[0.03][fold] > scores[0.003][fold] > 0.02 for fold in range(3))  # chance is 0.004
    for rate, by_fold in scores.items():
        row = re.search(rf"\| {rate} \|.*?(\**)(0\.\d+)\** ± (0\.\d+)", out("--markdown"))
        half = stats.t.ppf(0.975, 2) * statistics.stdev(by_fold.values()) * (1 / 3 + 1 / 2) ** 0.5
        rounding = 0.51 * 10 ** (2 - len(row[2]))
        assert (float(row[2]), float(row[3])) == pytest.approx((statistics.mean(by_fold.values()), half), abs=rounding)
        assert bool(row[1]) == (rate == 0.03) == (rf"\textbf{{{row[2]}}}" in out("--latex"))
    assert Image.open("curves.png").width == 3.25 * 300

    assert not list(Path("runs").rglob("last.ckpt")) and len(list(Path("runs").rglob("best.ckpt"))) == 9
    assert len(re.findall(r"Q\d+ +-?\d", out("predict"))) == 3
