"""What the benchmarks share. Each measurement gets a new process, so that none inherits another's memory or caches."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

T = TypeVar("T")

RELEASE = "ff634fa"
HERE = Path(__file__).absolute().parent
SOURCE = HERE.parents[1] / "src"
PAIRS = 60

FOUND: list[dict[str, Any]] = []
"""The figures that the manual shows, for `make bench ARGS=--record`."""


def apart(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def unpacked_release(folder: Path) -> Path:
    """The first release's `src`, from the repository's history."""
    subprocess.run(["git", "archive", "-o", folder / "release.tar", RELEASE], cwd=SOURCE.parent, check=True)
    with tarfile.open(folder / "release.tar") as archive:
        archive.extractall(folder / "release", filter="data")
    return folder / "release" / "src"


def training_in_turns(folder: Path, arguments: list[str]) -> list[str]:
    """A command for `paired_milliseconds`, which trains without end."""
    (folder / "conf/callbacks").mkdir(parents=True, exist_ok=True)
    (folder / "conf/callbacks/turns.yaml").write_text("turns:\n  _target_: taking_turns.TakingTurns\n")
    endless = ["trainer.max_steps=100000", "trainer.val_check_interval=100000", "trainer=cpu", "logger=none"]
    return ["-m", "lehr", "train", "-cd", "conf", "callbacks=[default,turns]", *endless, *arguments]


def take_turns(step: Callable[[], object]) -> None:
    """One side of `paired_milliseconds`, for work that has no Trainer."""
    while True:
        began = time.perf_counter()
        for _ in range(int(os.environ["STRETCH"])):
            step()
        print(time.perf_counter() - began, flush=True)
        sys.stdin.readline()


def paired_milliseconds(commands: list[tuple[list[str], Path]], stretch: int, folder: Path) -> list[list[float]]:
    """A step's time in each stretch, for each command with its source folder."""
    sides = [
        subprocess.Popen(
            [sys.executable, *command],
            env=os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{HERE}", "STRETCH": str(stretch)},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for command, source in commands
    ]
    times: list[list[float]] = [[] for _ in sides]
    try:
        for side in sides:
            side.stdout.readline()  # its first stretch warms it up
        for pair in range(PAIRS):
            for place in (0, 1) if pair % 2 else (1, 0):
                print(file=sides[place].stdin, flush=True)
                times[place].append(1000 * float(sides[place].stdout.readline()) / stretch)
    finally:
        for side in sides:
            side.kill()
            side.wait()
    return times


def peak_mb() -> float:
    from lehr.memory import peak_resident_bytes

    return peak_resident_bytes() / 2**20


def lehr_run(overrides: str, steps: int) -> dict[str, float]:
    """A whole run through Lehr's normal loop. The speed leaves out its first logged stretch, as warm-up."""
    from lehr.startup import import_lightning

    import_lightning()
    from lehr.config import Catalog, compose
    from lehr.storage.metrics import read_metrics
    from lehr.training.lifecycle import train

    with tempfile.TemporaryDirectory() as folder:
        length = f"trainer.max_steps={steps} trainer.val_check_interval={steps} trainer.log_every_n_steps={steps // 4}"
        arguments = ["trainer=cpu", "logger=none", *length.split(), *overrides.split(), f"run_dir={folder}"]
        outcome = train(compose(arguments, Catalog()), Catalog())
        assert outcome is not None
        record, lines = outcome.folder.read_record(), read_metrics(outcome.folder.metrics_path)
    result = {"peak_mb": peak_mb(), "test_seconds": record["timing"]["test_seconds"], "test": record["data"]["test"]}
    for name in ("steps_per_second", "examples_per_second"):
        speeds = [line[f"speed/{name}"] for line in lines if f"speed/{name}" in line][1:]
        result[name] = statistics.harmonic_mean(speeds)
    return result


def show(what: str, ours: float, peer: str, theirs: float, bar: str, lower_is_better: bool = False) -> None:
    ratio = theirs / ours if lower_is_better else ours / theirs
    ours_text, theirs_text = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (ours, theirs))
    print(f"{what:<58} Lehr {ours_text:>8}  {peer} {theirs_text:>8}  {ratio:6.2f}× (wanted: {bar})", flush=True)
    FOUND.append({"benchmark": what, "lehr": ours, "peer": peer, "theirs": theirs, "ratio": ratio})


def show_cost(what: str, value: float, unit: str) -> None:
    print(f"{what}: {value:,.{0 if value >= 100 else 2}f} {unit}", flush=True)
    FOUND.append({"benchmark": what, "lehr": value, "unit": unit})
