"""What Lehr itself costs: starting up, a sweep's job, and a report."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measuring import show_cost

LEHR = [sys.executable, "-m", "lehr"]


def seconds_to_first_step(folder: Path, logger: str) -> float:
    began, log = time.perf_counter(), folder / "metrics.jsonl"
    arguments = [f"logger={logger}", "trainer.log_every_n_steps=1", "trainer.max_steps=50", f"run_dir={folder}"]
    with subprocess.Popen(
        [*LEHR, "train", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (log.exists() and "train/loss" in log.read_text()):
            time.sleep(0.02)
        return time.perf_counter() - began


def grid(folder: Path, logger: str, jobs: int = 20) -> None:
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
    show_cost(f"A grid of {jobs} one-step runs, for each, `logger={logger}`", (time.perf_counter() - began) / jobs, "s")
    if logger == "none":
        show_cost(f"A grid of {jobs} one-step runs: the sweep's own process, at its largest", max(sizes[1:-1]), "MB")


def seconds_of(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([*LEHR, *map(str, arguments)], capture_output=True)
    return time.perf_counter() - began


def plugin_cost(starts: int = 15) -> None:
    """Hydra times each plugin's import itself, which is far steadier than two whole starts are."""
    script = (
        "import hydra; from hydra.core.plugins import Plugins\n"
        "hydra.main(None, None, '1.3')(lambda config: None)()\n"
        "print(Plugins.instance().get_stats().modules_import_time['hydra_plugins.lehr_sweeper'])"
    )
    own, whole = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(script)
        for _ in range(starts):
            began = time.perf_counter()
            own.append(float(subprocess.check_output([sys.executable, "app.py"], cwd=folder)))
            whole.append(time.perf_counter() - began)
    show_cost("An empty Hydra application's run", 1000 * statistics.median(whole), "ms")
    show_cost("An empty Hydra application's run: what the installed sweeper adds", 1000 * statistics.median(own), "ms")


def main() -> None:
    plugin_cost()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for logger in ("none", "wandb"):
            seconds = seconds_to_first_step(scratch / logger, logger)
            show_cost(f"`lehr train`, to the first step, `logger={logger}`", seconds, "s")
            grid(scratch / f"grid-{logger}", logger)
        for number in range(1000):
            unneeded = shutil.ignore_patterns("checkpoints", "media", "data.pt")
            shutil.copytree(scratch / f"grid-none/{number % 20:03}", scratch / f"many/{number}", ignore=unneeded)
        show_cost("`lehr report` on 1,000 runs", seconds_of("report", scratch / "many"), "s")
    show_cost("`lehr train --help`", seconds_of("train", "--help"), "s")
    show_cost("`lehr train` with a misspelt model", seconds_of("train", "model=trance"), "s")
