import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

from lehr import Report
from reports.written import ODD, set_value, write_run
from support import logged, record, wandb_leet

SCORES = {0.01: [0.50, 0.52, 0.55], 0.1: [0.30, 0.33, 0.31]}


@pytest.fixture(autouse=True)
def runs(_own_folder_and_seed):
    for lr, values in SCORES.items():
        for seed, value in enumerate(values):
            write_run(f"runs/{lr}/{seed}", [f"optimizer.lr={lr}", f"seed={seed}", f"trainer.threads={seed + 1}"], value)


@pytest.fixture
def odd_run():
    write_run("runs/odd", [], 0.1)
    set_value("runs/odd", "model.loss", ODD)


def test_seeds_are_pooled_and_ranked_on_validation(lehr):
    best, other = lehr("report", "runs", "runs/0.1", "--json").json()
    assert (best["config"], best["n"], other["config"], other["n"]) == (
        {"optimizer.lr": 0.01},
        3,
        {"optimizer.lr": 0.1},
        3,
    )
    summary, values = best["metrics"]["val/mrr"], SCORES[0.01]
    assert (summary["mean"], summary["std"]) == pytest.approx((stats.tmean(values), stats.tstd(values)))
    assert summary["ci95"] == pytest.approx(stats.t.interval(0.95, 2, stats.tmean(values), stats.sem(values)))
    p = stats.ttest_rel(*SCORES.values()).pvalue
    assert f"is ahead of the next (t-test paired by seed, p = {p:.2g})" in lehr("report", "runs").out


def test_a_report_takes_one_path_as_well_as_a_list():
    assert Report("runs").groups() == Report(Path("runs")).groups() == Report(["runs"]).groups()


def test_each_groups_folders_are_named_as_a_shell_expands_them(lehr):
    write_run("runs/a b/x,y", ["optimizer.lr=0.01", "seed=3"], 0.4)
    write_run("runs/a b/it's", ["optimizer.lr=0.01", "seed=4"], 0.4)
    out, (best, _) = lehr("report", "runs").out, lehr("report", "runs", "--json").json()
    assert "best run is runs/0.01/2 (val/mrr 0.5500)" in out and best["best_run"] == "runs/0.01/2"
    named = next(csv.DictReader(io.StringIO(lehr("report", "runs", "--csv").out)))["runs"]
    assert named in out and named in lehr("report", "runs", "--latex").out
    if shutil.which("bash"):
        printed = subprocess.run(["bash", "-c", rf"printf '%s\n' {named}"], capture_output=True, text=True).stdout
        assert printed.splitlines() == best["runs"] and len(best["runs"]) == 5


def test_a_lead_within_seed_noise_is_called_so(lehr):
    write_run("runs/close/0", ["seed=0"], 0.49)
    assert "two seeds or more" in lehr("report", "runs").out
    write_run("runs/close/1", ["seed=1"], 0.54)
    assert "cannot be told from the next (t-test paired" in lehr("report", "runs").out


def test_other_data_is_never_pooled_and_runs_without_a_result_stand_apart(lehr):
    write_run("runs/other", ["optimizer.lr=0.01", "seed=9"], 0.9, fingerprint="g")
    for status in ("failed", "pruned", "finished"):
        write_run(f"runs/{status}", ["optimizer.lr=0.01", "seed=8"], 0.9, status)
    for name in ("run.json", "config.yaml"):  # the first alone would be rebuilt
        Path("runs/finished", name).write_text("{")
    result = lehr("report", "runs", "--json")
    assert [(group["data"], group["n"]) for group in result.json()] == [("f", 3), ("f", 3), ("g", 1)]
    assert all(
        line in result.err for line in ("failed: runs/failed", "pruned: runs/pruned", "unreadable: runs/finished")
    )
    assert "no such folder" in lehr.refuses("report", "nowhere")


def test_a_run_whose_process_has_gone_is_called_killed(lehr):
    write_run("runs/gone", ["seed=8"], 0.9, "running")
    Path("runs/gone/run.json").write_text(json.dumps(record("runs/gone") | {"command": ["lehr", "train"]}))
    assert "killed: runs/gone (at step 20)" in lehr("report", "runs", "--json").err


def test_text_stays_text(lehr, odd_run):
    rows = list(csv.DictReader(io.StringIO(lehr("report", "runs", "--csv").out)))
    assert rows[2]["model.loss"] == f"'{ODD}" and float(rows[0]["val/mrr mean"]) == pytest.approx(0.5233333)
    assert r"=1+1 \textless{}b\textgreater{}\textbar{}\&\_50\%" in lehr("report", "runs", "--latex").out
    assert r"=1+1 \<b\>\|\&\_50%" in lehr("report", "runs", "--markdown").out


@pytest.mark.slow
def test_a_report_does_not_import_torch():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "lehr",
        "report",
        "runs",
        "--html",
        "r.html",
        "--plot",
        "r.pdf",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "lehr.reports.page" in imports and "torch" not in imports.replace("array_api_compat", "")


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("chromium") is None, reason="no chromium")
def test_the_page_draws_and_sorts_offline(lehr, odd_run):
    from matplotlib.figure import Figure
    from playwright.sync_api import sync_playwright

    Path("runs/0.01/0/media").mkdir()
    Figure().savefig("runs/0.01/0/media/picture.png")
    lehr("report", "runs", "--html", "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context(offline=True).new_page()
        faults = []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(Path("report.html").absolute().as_uri())
        assert page.locator(".chart .gtitle").all_text_contents() == ["val/mrr", "schedule/lr", "val/mrr", "val/mrr"]
        assert page.locator(".chart").first.locator(".js-fill").count() == 2
        assert ODD in page.locator("td").all_text_contents() and ODD in page.locator(".xtick").all_text_contents()
        assert page.locator("img").count() == 1 and page.locator("img").evaluate("image => image.naturalWidth") > 0
        column = page.locator("table").first.locator("th").all_text_contents().index("optimizer.lr") + 1
        for expected in (["0.005", "0.01", "0.1"], ["0.1", "0.01", "0.005"]):
            page.get_by_role("button", name="optimizer.lr").first.click()
            assert page.locator("table").first.locator(f"td:nth-child({column})").all_text_contents() == expected
        assert not faults


@pytest.mark.slow
def test_every_panel_of_the_dashboard_shows_what_the_runs_logged(lehr, tiny):
    for lr in (0.01, 0.02):
        lehr("train", *tiny, "logger=wandb", f"optimizer.lr={lr}", f"run_dir=real/{lr}")
    assert "wandb login" in lehr("dashboard", "real").out
    sections = json.loads(Path("lehr-dashboard.json").read_text())["spec"]["section"]["panelBankConfig"]["sections"]
    panels = {section["name"]: [panel["config"] for panel in section["panels"]] for section in sections}
    written = json.loads(wandb_leet("summary", *Path("real/0.01/wandb").glob("offline-*")))
    charted = {name for found in panels.values() for panel in found for name in panel.get("metrics", [])}
    assert (
        charted == {name for line in logged("real/0.01") for name in line} - {"step"} <= written["history_keys"].keys()
    )
    assert {panel["xAxis"] for panel in panels["Validation"] + panels["Schedules"]} == {"step"}
    assert panels["Pictures"][0]["mediaKeys"] == ["media/embeddings"] and "media/embeddings" in str(written["summary"])
    assert [column["accessor"] for column in panels["Sweep"][0]["columns"]] == [
        "config:optimizer.value.lr",
        "summary:val/mrr",
    ]
