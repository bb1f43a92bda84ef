"""`lehr rerun`, the uncommitted diff that it compares, `predict RUN --help` and `debug=overfit`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from pytorch_lightning import LightningModule
from torch.utils.data import DataLoader, IterableDataset

import lehr as api
from families import FAMILIES
from support import ROOT, checkpoint, config, logged, record, write, write_graph

SHORT = ["trainer.max_steps=4", "logger=none", "run_dir=run"]

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


def assert_same_weights(first, second):
    torch.testing.assert_close(checkpoint(first)["state_dict"], checkpoint(second)["state_dict"], rtol=0, atol=0)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rerun_has_the_same_weights(lehr, tmp_path, family):
    lehr("train", *FAMILIES[family](tmp_path), *SHORT)
    before = snapshot("run")
    assert "Every metric is exactly that of run" in lehr("rerun", "run").err
    (new,) = Path("runs", family).iterdir()
    assert_same_weights("run", new)
    assert record(new)["id"] != record()["id"] and snapshot("run") == before


def test_changes_give_the_run_that_train_would(lehr, tiny):
    changes = ["optimizer.lr=0.1", "trainer.max_steps=6", "seed=3"]
    lehr("train", *tiny, "schedule@schedules.lr=linear")
    lehr("train", *tiny, "schedule@schedules.lr=linear", *changes, "run_dir=fresh")
    assert "schedules.lr.total_steps=6 (was 12)" in lehr("rerun", "run", *changes, "run_dir=new").err
    assert_same_weights("fresh", "new")
    assert "a folder of its own" in lehr.refuses("rerun", "run", "run_dir=run")
    assert "several runs" in lehr.refuses("rerun", "run", "seed=1,2")
    assert "model.dim" in lehr.refuses("rerun", "run", "model.dm=4")
    assert "lehr rerun" in lehr.refuses("train", "--config-dir", "run")


def test_a_colleagues_run_of_the_first_release_says_what_differs(lehr):
    shutil.copytree(ROOT / "tests/released/format1/transe", "run")
    write("run/run.json", json.dumps(record() | {"versions": {"torch": "1.0"}}))
    assert "add data.path=" in lehr.refuses("rerun", "run")
    lehr("rerun", "run", f"data.path={write_graph(Path('mine.tsv'))}", "run_dir=same")
    assert record("same")["metrics"] == pytest.approx(record()["metrics"], rel=1e-4)
    said = lehr("rerun", "run", f"data.path={write_graph(Path('more.tsv'), count=170)}", "run_dir=other").err
    assert "torch: was 1.0" in said and f"train had 134 examples and has {record('other')['data']['train']}" in said


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"_target_": "pathlib.Path"}, "_target_"),
        ({"_target_": "pytorch_lightning.callbacks.ModelCheckpoint", "dirpath": "out"}, "says where to write"),
        ({"_target_": "pytorch_lightning.callbacks.Timer", "duration": "<env HOME>"}, "may not ask for"),
    ],
)
def test_a_stored_config_is_data(lehr, section, message):
    shutil.copytree(ROOT / "tests/released/format1/transe", "run")
    write_graph(Path("graph.tsv"))
    write("run/config.yaml", yaml.safe_dump(config() | {"callbacks": {"theirs": section}}))
    assert message in lehr.refuses("rerun", "run")


def test_a_sweeps_job_is_rerun_alone(lehr, tiny):
    lehr("train", "-m", *tiny, "seed=1,2", "run_dir=sweep")
    assert not {"-m", "seed=1,2", "run_dir=sweep"} & set(record("sweep/001")["command"])
    lehr("rerun", "sweep/001", "run_dir=new")
    assert_same_weights("sweep/001", "new")


def test_a_projects_run_is_rerun_into_its_own_folder(lehr, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/hydra_project", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    place = ["hydra.run.dir=run", "hydra.job.chdir=true"]
    try:
        lehr("train", "--config-dir", "configs", "trainer.max_epochs=2", "data.count=100", *place)
        before = snapshot("run")
        assert "--config-dir" in lehr.refuses("rerun", "run")
        lehr("rerun", "run", "--config-dir", "configs")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "src"]:
            del sys.modules[name]
    (new,) = Path("runs").glob("*/*")
    assert_same_weights("run", new)
    assert (new / "csv/version_0/metrics.csv").exists() and snapshot("run") == before


def test_a_rerun_stands_without_the_runs_that_it_began_from(lehr, tiny, tmp_path):
    lehr("train", *tiny, "run_dir=parent")
    lehr("train", *tiny, "init_from=parent", "run_dir=child")
    lehr("train", *FAMILIES["vqvae"](tmp_path), *SHORT, "run_dir=stage")
    second = [argument for argument in FAMILIES["vq_transformer"](tmp_path) if not argument.startswith("first_stage")]
    lehr("train", *second, *SHORT, "model.first_stage=stage")
    shutil.rmtree("stage")
    shutil.rmtree("parent")
    lehr("train", *tiny, "seed=1", "run_dir=parent")
    lehr("clean", "child", "run", "--yes")
    for run in ("child", "run"):
        assert "own copy" in lehr("rerun", run, f"run_dir=new-{run}").err
        assert record(f"new-{run}")["metrics"] == record(run)["metrics"]


def test_a_run_keeps_its_uncommitted_python_and_shows_it_to_no_service(lehr, tiny, monkeypatch):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words], check=True)

    write("src/model.py", "width = 1\n")
    write("notes.txt", "")
    for words in (["init", "-q"], ["add", "src", "notes.txt"], ["commit", "-qm", "x"]):
        git(*words)
    lehr("train", *tiny, "run_dir=committed")
    monkeypatch.setenv("MY_TOKEN", "tok-81d2e7ab")
    write("src/model.py", "width = unpublished_idea('tok-81d2e7ab')\n")
    write("notes.txt", "private notes")
    write("untracked.py", "private code")
    lehr("train", *tiny, "logger=wandb")
    lehr("report", "run", "--html", "page.html")
    holders = [path for path, content in snapshot(".").items() if b"unpublished_idea" in content]
    assert sorted(holders) == [Path("run/code.diff"), Path("src/model.py")]
    assert not any(word in Path("run/code.diff").read_text() for word in ("private", os.environ["MY_TOKEN"]))
    shown = lehr("diff", "committed", "run").out
    assert "+width = unpublished_idea" in shown and "as committed" in shown
    git("restore", "src")
    assert "uncommitted changes to src/model.py" in lehr("rerun", "run", "logger=none").err
    git("apply", "run/code.diff")
    assert Path("src/model.py").read_text() == "width = unpublished_idea('<env MY_TOKEN>')\n"


def test_help_shows_a_runs_own_keys(lehr):
    shown = {run: lehr("predict", ROOT / "tests/released/format1" / run, "--help").out for run in ("transe", "bert")}
    assert "relation=TEXT" in shown["transe"] and "checkpoint=best|last" in shown["transe"]
    assert "text=TEXT" in shown["bert"] and "text=TEXT" not in shown["transe"] and "relation=TEXT" not in shown["bert"]
    assert "out=PATH" in lehr("export", ROOT / "tests/released/format1/bert", "--help").out


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_overfits_one_batch(lehr, tmp_path, family):
    arguments = [*FAMILIES[family](tmp_path), "debug=overfit", "data.batch_size=2", "optimizer.lr=0.03", "run_dir=run"]
    arguments += ["model.adversarial_start=60"] * (family == "vqgan")  # against a discriminator, a loss need not fall
    said = lehr("train", *arguments, "trainer.max_steps=60", "schedule@schedules.lr=constant").err
    losses = logged(key="train/loss")
    assert losses[60] < losses[1] / 2 and record()["best_step"] == 60
    assert f"\nOn one batch, the loss went from {losses[1]:.4g} to {losses[60]:.4g} in 60 steps." in said


def test_a_model_that_does_not_learn_gets_a_warning_and_the_same_loss_each_step(lehr, tiny):
    assert "has not halved" in lehr("train", *tiny, "debug=overfit", "optimizer.lr=1e-30").err
    assert len(set(logged(key="train/loss").values())) == 1


class Noise(IterableDataset):
    def __iter__(self):
        return ((torch.randn(16), torch.randn(1)) for _ in range(64))


class Regression(LightningModule):
    """Its data is never the same twice, and its rate falls tenfold each epoch."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def training_step(self, batch, batch_idx):
        self.log("train/loss", loss := torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]))
        return loss

    def configure_optimizers(self):
        return [optimizer := torch.optim.SGD(self.parameters(), 0.05)], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


def test_a_plain_module_overfits_random_data_despite_its_scheduler(lehr):
    api.fit(Regression(), DataLoader(Noise(), 4), "debug=overfit", run_dir="run", max_steps=40)
    losses = list(logged(key="train/loss").values())
    assert losses[-1] < losses[0] / 100
    assert "made from objects" in lehr.refuses("rerun", "run")
