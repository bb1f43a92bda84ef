"""Kills real training processes at random moments, and checks that each run resumes to the undisturbed result.

    python experiments/benchmarks/soak.py [--kills 100] [KEY=VALUE…]

Each process is forked from a server that has Lehr imported, so kills land in Lehr's work rather than in imports.
The run validates and saves often, so that many kills land inside a write.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from lehr.cli import main

DEFAULTS = [
    *("logger=none", "trainer.threads=1", "trainer.max_steps=120"),
    *("trainer.val_check_interval=8", "trainer.log_every_n_steps=3", "trainer.checkpoint_minutes=0.0003"),
]


def train_quietly(arguments: list[str]) -> None:
    with Path(os.devnull).open("w") as sink:
        sys.stdout = sys.stderr = sink
        sys.exit(main(["train", *arguments]))


def soak(kills: int, overrides: list[str], folder: Path, seed: int = 0) -> Counter[str]:
    from lehr.testing import assert_same_run

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lehr.training.lifecycle"])

    def attempt(run: Path, seconds: float | None = None, number: int = signal.SIGKILL) -> int | None:
        process = context.Process(target=train_quietly, args=([*DEFAULTS, *overrides, f"run_dir={run}"],))
        process.start()
        process.join(seconds)
        if process.is_alive() and process.pid:
            os.kill(process.pid, number)
            process.join()
        return process.exitcode

    assert attempt(folder / "warm") == 0, "the undisturbed run failed"
    began = time.perf_counter()
    attempt(folder / "undisturbed")
    duration, dice, seen = time.perf_counter() - began, random.Random(seed), Counter[str]()
    while seen["kills"] < kills:
        run, code = folder / f"run{seen['runs']}", None
        while code != 0:
            number = dice.choice([signal.SIGKILL] * 4 + [signal.SIGTERM])
            code = attempt(run, dice.uniform(0.05, 0.7) * duration if seen["kills"] < kills else None, number)
            assert code in (0, -number, 128 + number), f"{run} ended with exit code {code}"
            seen["kills"] += code == -signal.SIGKILL
            seen["SIGTERMs"] += code not in (0, -signal.SIGKILL)
            seen["kills inside a write"] += any(run.rglob("*.partial"))
        assert_same_run(folder / "undisturbed", run)
        seen["runs"] += 1
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        counts = soak(arguments.kills, arguments.overrides, Path(scratch))
    print(", ".join(f"{count} {name}" for name, count in counts.items()) + ": every run equals the undisturbed one")
