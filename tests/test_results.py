"""`make reproduce`, the raw results, and the tables that are made from them."""

import importlib
import re
import statistics
from pathlib import Path

import pytest

from support import ROOT, record


@pytest.fixture
def reproduce(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module("reproduce")


def test_the_manuals_tables_are_those_of_the_raw_results(reproduce):
    tables = reproduce.tables
    assert not [page.name for page in tables.PAGES if tables.filled(page) != page.read_text("utf-8")]
    assert tables.PLACE.search((ROOT / "docs/results.md").read_text("utf-8"))


def test_the_readmes_first_paragraph_gives_the_whole_range_of_speeds(reproduce):
    ratios = list(map(float, re.findall(r"([\d.]+)×", reproduce.tables.markdown("speed.ranges"))))
    assert f"{min(ratios):g} to {max(ratios):g} times as fast" in (ROOT / "README.md").read_text("utf-8")


def test_the_readmes_results_are_those_of_the_raw_results(reproduce):
    def mean(study, metric, digits, percent=False):
        line = reproduce.cells.pooled(reproduce.cells.lines_of(study))
        return reproduce.cells.cell(line, metric, digits, percent, spread=False)

    expected = [
        f"MRR {mean('complex_fb15k237', 'mrr', 3)} on FB15k-237 with ComplEx; {mean('transe_fb15k237', 'mrr', 3)} with",
        f"TransE, in {statistics.fmean(reproduce.cells.one('transe_fb15k237')['minutes']):.1f} minutes",
        f"{mean('trajectory_eth_ucy', 'min_ade', 3)} / {mean('trajectory_eth_ucy', 'min_fde', 3)} m on ETH/UCY",
        f"validation loss {mean('bert_wikitext2', 'val/loss', 2)} on WikiText-2",
        f"{mean('text_classifier_banking77', 'accuracy', 1, True)} on BANKING77",
        f"{mean('image_classifier_fashion_mnist', 'accuracy', 1, True)} on Fashion-MNIST",
        f"{mean('private_fashion_mnist', 'accuracy', 1, True)} with [differential privacy]",
        f"PSNR {mean('vqvae_fashion_mnist', 'psnr', 1)} dB",
        f"{mean('vq_transformer_fashion_mnist', 'loss', 2)} nats a code",
    ]
    assert not [text for text in expected if text not in (ROOT / "README.md").read_text("utf-8")]


def test_a_run_of_under_five_minutes_has_three_seeds_and_none_is_the_one_for_tuning(reproduce):
    for line in reproduce.results.read():
        if "study" in line:
            assert 0 not in line["seeds"] and (len(line["seeds"]) >= 3 or min(line["minutes"]) > 5), line["study"]


def test_a_cell_is_the_mean_and_the_deviation_of_each_seeds_mean_over_scenes(reproduce):
    scenes = [{"metrics": {"test/ade": values}} for values in ([0.1, 0.2, 0.6], [0.3, 0.4, 0.2])]
    assert reproduce.cells.cell(reproduce.cells.pooled(scenes), "ade", 2) == "0.30 ± 0.10"
    assert reproduce.cells.cell(scenes[1], "ade", 0, percent=True, spread=False) == "30%"


@pytest.mark.slow
def test_a_study_runs_after_the_one_it_needs_and_replaces_its_own_lines_alone(reproduce, tiny, monkeypatch, capsys):
    common = " ".join(tiny[:-1])
    studies = {
        "first": reproduce.Study(common, {"test/mrr": "0.9 (a paper)"}, seeds="1"),
        "second": reproduce.Study(common + " init_from={first} model.p=1,2", {"test/mrr": ""}, "1,2", ("model.p",)),
    }
    monkeypatch.setattr(reproduce, "STUDIES", studies)
    monkeypatch.setattr(reproduce.results, "PATH", Path("results.jsonl"))
    monkeypatch.setattr(reproduce.tables, "PAGES", [])
    reproduce.results.record([{"study": "second", "setting": [3]}, {"study": "third", "setting": []}])
    assert reproduce.main(["second", "--record"]) == 0
    lines = reproduce.results.read()
    kept = [("first", []), ("second", [1]), ("second", [2]), ("third", [])]
    assert [(line["study"], line["setting"]) for line in lines] == kept
    scores = [record(f"runs/reproduce/second/00{number}")["metrics"]["test/mrr"] for number in (2, 3)]
    assert lines[2]["metrics"]["test/mrr"] == pytest.approx(scores, rel=1e-4) and lines[2]["seeds"] == [1, 2]
    assert record("runs/reproduce/second/000")["parent"]["id"] == record("runs/reproduce/first/000")["id"]
    printed = capsys.readouterr().out
    assert f"{statistics.mean(lines[2]['metrics']['test/mrr']):.4f} ±" in printed and "0.9 (a paper)" in printed


@pytest.mark.parametrize(("change", "named"), [("model.dim=2", "model.dim=2"), ("--seeds=1", "--seeds")])
def test_a_changed_study_is_not_recorded(reproduce, capsys, change, named):
    with pytest.raises(SystemExit):
        reproduce.main(["transe_wn18rr", change, "--record"])
    assert f"Leave out {named}" in capsys.readouterr().err
