"""Runs of plain Lightning and Hydra code, which freeze.py stores half done and test_plain_runs.py finishes."""

import subprocess
import sys
from pathlib import Path

from support import ROOT

PLAIN = ROOT / "examples/plain_classifier"
STOP, END = 7, 14
COMMON = ["model=mlp", "data=moons", "data.count=160", "model.network._args_.0.out_features=4"]
COMMON += ["model.network._args_.3.in_features=4", f"trainer.max_steps={END}", "trainer.log_every_n_steps=1"]
RUNS = {
    "plain": ["schedule@schedules.lr=warmup_cosine", "callbacks=[default,ema,gradient_noise,label_noise]"],
    "private": ["callbacks=[default,privacy]", "callbacks.privacy.accountant=rdp"],
    "prioritised": ["callbacks=[default,prioritised]"],
    "ensemble": ["callbacks=[default,ensemble]"],
}
APPLICATION = """
import hydra

@hydra.main(version_base="1.3")
def main(config):
    return (config.x - 2) ** 2

main()
"""


def arguments(name, run_dir):
    return [
        "train",
        "-cd",
        "plain_classifier",
        *COMMON,
        *RUNS[name],
        "trainer=cpu",
        "logger=none",
        f"run_dir={run_dir}",
    ]


def fit_under_a_stock_trainer(folder):
    import pytorch_lightning as pl

    from lehr.callbacks import ExactResume, WeightAverage
    from lehr.loggers import FolderLogger
    from plain_modules import Data, WithMetrics

    pl.seed_everything(0)
    resume = ExactResume(Path(folder, "checkpoints"), every_n_steps=1)
    quiet = dict.fromkeys(("enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False)
    parts = {"callbacks": [resume, WeightAverage()], "logger": FolderLogger(folder), "log_every_n_steps": 1}
    pl.Trainer(accelerator="cpu", max_steps=END, **parts, **quiet).fit(WithMetrics(), Data(), ckpt_path=resume.latest)


def search_in_an_application(folder, trials):
    Path("app.py").write_text(APPLICATION)
    search = ["hydra/sweeper=lehr", "+x=interval(-5,5)", "hydra.sweeper.sampler.seed=1", f"hydra.sweep.dir={folder}"]
    subprocess.run([sys.executable, "app.py", "-m", *search, f"hydra.sweeper.n_trials={trials}"], check=True)
