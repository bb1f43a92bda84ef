"""What Lehr itself costs: starting up, a sweep's job, and a report."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring  # noqa: F401  (it keeps W&B offline)
import psutil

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


def plugin_cost(starts: int = 15) -> str:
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
    return f"{1000 * statistics.median(own):.0f} ms of {1000 * statistics.median(whole):.0f} ms"


def main() -> None:
    print(f"The sweeper's share of an empty Hydra application's run: {plugin_cost()}")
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
