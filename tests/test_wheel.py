import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, record

SCRIPT = """
import sys, lehr
from lehr.cli import main
assert lehr.__file__.startswith(sys.argv[1]), lehr.__file__
small = {"trajectory": "data.steps=300", "vqvae": "data.count=72", "transe": "seed=0", "bert": "data.eval_blocks=2"}
small["text_classifier"] = "data.seq_len=8"
small["image_classifier"] = small["vqgan"] = "data.count=72"
small["vq_transformer"] = small["maskgit"] = "data.count=72 first_stage.trainer.max_steps=2 model.layers=1"
for model, options in small.items():
    assert main(["train", f"model={model}", "debug=smoke", *options.split(), f"run_dir=é, a=b/{model}"]) == 0
for example in ("distmult", "classifier"):
    assert main(["train", f"model={example}", "--config-dir", f"{sys.argv[2]}/{example}", "debug=smoke"]) == 0
assert main(["train", "experiment=transe_umls", "--cfg"]) == main(["wandb-sweep", "sweep=bert"]) == 0
assert main(["report", ".", "--html", "report.html"]) == 0
"""

pytestmark = pytest.mark.slow


def test_the_wheel_runs_everything_outside_the_checkout_and_writes_nothing_into_itself(tmp_path):
    site = tmp_path / "site"
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    installed = set(site.rglob("*"))
    Path("empty").mkdir()
    path = f"{site}{os.pathsep}{os.environ['PYTHONPATH']}"
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT, site, ROOT / "examples"], cwd="empty", env=environment, check=True)
    shutil.copytree(ROOT / "examples/hydra_project", "project")
    place = {"cwd": "project", "env": environment, "check": True}
    search = [
        "hparams_search=optuna",
        "hydra.sweeper.n_trials=2",
        "trainer.max_epochs=2",
        "callbacks=lehr",
        "logger=lehr",
    ]
    subprocess.run([site / "bin/lehr", "train", "--config-dir", "configs", *search, "hydra.sweep.dir=ours"], **place)
    subprocess.run([sys.executable, "src/train.py", *search, "hydra/sweeper=lehr", "hydra.sweep.dir=theirs"], **place)
    assert [record(f"project/{way}/1")["status"] for way in ("ours", "theirs")] == ["finished"] * 2
    assert (site / "hydra_plugins/lehr_sweeper.py").exists() and not (site / "hydra_plugins/__init__.py").exists()
    assert set(site.rglob("*")) == installed and (site / "bin/lehr").exists()
    assert len(list(Path("empty").rglob("media"))) >= 5
