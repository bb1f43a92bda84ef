"""What Lehr itself costs: a step, starting up, a sweep's job, and a report."""

import logging
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
from measuring import apart, lehr_run

LEHR = [sys.executable, "-m", "lehr"]
STEPS = {"transe": 2000, "trajectory": 600, "bert": 250, "vqvae": 300}
STRETCH = 50
"""Steps between log lines, as by default. Each side is given its fastest stretch, since a shared machine drifts."""


def bare_lightning_step_seconds(model: str, steps: int) -> float:
    """The same model, batches and optimizer under a Trainer with no callback, logger or checkpoint."""
    from lehr.startup import import_lightning

    import_lightning()
    import pytorch_lightning as pl
    from torch.utils.data import DataLoader

    from lehr.config import Catalog, compose
    from lehr.training.assembly import assemble

    assembly = assemble(compose([f"model={model}", "trainer=cpu"], Catalog()), Catalog())
    assembly.initialise()
    times, order = [], assembly.data.training_order()

    class Bare(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.task = assembly.task

        def training_step(self, batch: Any) -> Any:
            times.append(time.perf_counter())
            return self.task.losses(batch)["loss"]

        def configure_optimizers(self) -> Any:
            return self.task.configure_optimizers()

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    loader = DataLoader(
        assembly.data.splits.train,
        None,
        sampler=map(order.indices, range(steps)),
        collate_fn=lambda batch: batch,
    )
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    clipping = assembly.plan.trainer.gradient_clip_val
    pl.Trainer(accelerator="cpu", max_epochs=1, gradient_clip_val=clipping, **quiet).fit(Bare(), loader)
    return min(later - earlier for earlier, later in pairwise(times[STRETCH::STRETCH])) / STRETCH


def seconds_to_first_step(folder: Path, logger: str) -> float:
    began, log = time.perf_counter(), folder / "metrics.jsonl"
    arguments = [f"logger={logger}", "trainer.log_every_n_steps=1", "trainer.max_steps=50", f"run_dir={folder}"]
    with subprocess.Popen(
        [*LEHR, "train", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (log.exists() and "train/loss" in log.read_text()):
            time.sleep(0.02)
        return time.perf_counter() - began


def grid(folder: Path, logger: str, jobs: int = 20) -> str:
    began, sizes = time.perf_counter(), []
    arguments = [
        "-m",
        "data=umls",
        f"seed=range({jobs})",
        "trainer.max_steps=1",
        f"logger={logger}",
        f"run_dir={folder}",
    ]
    with subprocess.Popen(
        [*LEHR, "train", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as sweep:
        for line in sweep.stderr or ():
            if "finished" in line:
                sizes.append(psutil.Process(sweep.pid).memory_info().rss / 2**20)
    assert len(sizes) == jobs
    seconds = (time.perf_counter() - began) / jobs
    return f"{seconds:.2f} s a job, all in; the sweep holds {sizes[1]:.0f} MB, then {sizes[-2]:.0f} MB"


def seconds_of(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([*LEHR, *map(str, arguments)], capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    for model, steps in STEPS.items():
        ours = apart(lehr_run, f"model={model} logger=wandb trainer.log_every_n_steps={STRETCH}", steps)
        step, bare = 1000 / ours["best_steps_per_second"], 1000 * apart(bare_lightning_step_seconds, model, steps)
        print(
            f"A step of {model}: {step:.2f} ms, and under bare Lightning {bare:.2f} ms ({step / bare - 1:+.1%})",
            flush=True,
        )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for logger in ("none", "wandb"):
            print(f"To the first step, logger={logger}: {seconds_to_first_step(scratch / logger, logger):.1f} s")
            print(
                f"A grid of 20 one-step runs, logger={logger}: {grid(scratch / f'grid-{logger}', logger)}", flush=True
            )
        for number in range(1000):
            unneeded = shutil.ignore_patterns("checkpoints", "media", "data.pt")
            shutil.copytree(scratch / f"grid-none/{number % 20:03}", scratch / f"many/{number}", ignore=unneeded)
        print(f"A report on 1,000 runs: {seconds_of('report', scratch / 'many'):.1f} s")
    print(
        f"--help: {seconds_of('train', '--help'):.2f} s; a misspelt model: {seconds_of('train', 'model=trance'):.2f} s"
    )
