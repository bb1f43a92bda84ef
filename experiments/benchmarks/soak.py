"""Kills real training processes at random moments, and checks that each run resumes to the undisturbed result.

    python experiments/benchmarks/soak.py [--kills 300] [NAME…] [KEY=VALUE…]

The kills are shared equally among the named models: by default, every family and a plain module. Each process is
forked from a server that has Lehr imported, so kills land in Lehr's work rather than in imports. The runs are small,
and validate and save often, so that many kills land inside a validation or a write.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from lehr.cli import main
from lehr.signals import STOP_SIGNALS

COMMON = [
    *("logger=none", "trainer=cpu", "trainer.threads=1", "trainer.max_steps=120"),
    *("trainer.val_check_interval=8", "trainer.log_every_n_steps=3", "trainer.checkpoint_minutes=0.0003"),
]
IMAGES = ["data.count=144", "data.batch_size=8"]
STAGE = [f"first_stage.{key}" for key in ("model.width=4", "model.blocks=0", "trainer.max_steps=60")]
MODELS = {
    "transe": ["model=transe", "model.dim=16", "model.negatives=4"],
    "complex": ["model=complex", "model.dim=8", "model.sparse=true", "model.relation_prediction=0.1"],
    "trajectory": ["model=trajectory", "data.steps=300", "data.batch_size=16", "model.hidden=4", "model.width=4"],
    "bert": ["model=bert", "model.layers=1", "model.width=8", "data.seq_len=16", "data.eval_blocks=64"],
    "text_classifier": ["model=text_classifier", "model.layers=1", "model.width=8", "data.seq_len=16"],
    "vqvae": ["model=vqvae", *IMAGES, "model.width=4", "model.blocks=0"],
    "vq_transformer": ["model=vq_transformer", *IMAGES, *STAGE, "model.layers=1", "model.width=8"],
    "vqgan": ["model=vqgan", *IMAGES, "model.width=4", "model.blocks=0", "model.adversarial_start=5"],
    "maskgit": ["model=maskgit", *IMAGES, *STAGE, "model.layers=1", "model.width=8"],
    "image_classifier": ["model=image_classifier", *IMAGES, "model.width=2", "model.shift=1"],
    "plain": ["--config-dir", str(Path(__file__).parents[2] / "examples/plain_classifier"), "model=mlp", "data=moons"],
}
PRELOADED = ["lehr.training.lifecycle", *(f"lehr.tasks.{name}" for name in ("graph", "image", "text", "trajectory"))]


def train_quietly(arguments: list[str], errors: Path) -> None:
    with Path(os.devnull).open("w") as sys.stdout, errors.open("w") as sys.stderr:
        os.dup2(sys.stderr.fileno(), 2)
        sys.exit(main(["train", *arguments]))


def soak(kills: int, arguments: list[str], folder: Path, seed: int = 0) -> Counter[str]:
    from lehr.testing import assert_same_run

    context, errors = multiprocessing.get_context("forkserver"), folder / "errors.txt"
    context.set_forkserver_preload(PRELOADED)

    def attempt(run: Path, seconds: float | None = None, number: int = signal.SIGKILL) -> int | None:
        process = context.Process(target=train_quietly, args=([*COMMON, *arguments, f"run_dir={run}"], errors))
        process.start()
        process.join(seconds)
        if process.is_alive() and process.pid:
            os.kill(process.pid, number)
            process.join()
        said = errors.read_text("utf-8")
        assert process.exitcode in (0, -number, 128 + number), f"{run} ended with code {process.exitcode}:\n{said}"
        assert "damaged" not in said and "has lost" not in said, f"{run} was damaged:\n{said}"
        return process.exitcode

    attempt(folder / "warm")
    began = time.perf_counter()
    attempt(folder / "undisturbed")
    duration, dice, seen = time.perf_counter() - began, random.Random(seed), Counter[str]()
    while seen["kills"] < kills:
        run, code, before = folder / "run", None, seen["kills"]
        while code != 0:
            number = signal.SIGKILL if dice.random() < 0.8 else dice.choice(STOP_SIGNALS)
            code = attempt(run, dice.uniform(0.05, 0.7) * duration if seen["kills"] < kills else None, number)
            seen["kills"] += code == -signal.SIGKILL
            seen["kills inside a write"] += code == -signal.SIGKILL and any(run.rglob("*.partial"))
            seen["stop signals"] += code not in (0, -signal.SIGKILL)
        assert_same_run(folder / "undisturbed", run)
        shutil.rmtree(run)
        duration *= 0.5 if seen["kills"] - before < 2 else 1  # it was timed while the machine was busier
        seen["runs"] += 1
    return seen


def soak_each(names: list[str], kills: int, overrides: list[str]) -> Counter[str]:
    total = Counter[str]()
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            total.update(counts := soak(-(-kills // len(names)), [*MODELS[name], *overrides], Path(scratch)))
        print(", ".join(f"{count} {what}" for what, count in counts.items()) + f" of {name}", flush=True)
    print("Every run equals the undisturbed one.")
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("words", nargs="*", metavar="NAME or KEY=VALUE")
    options = parser.parse_intermixed_args()
    overrides = [word for word in options.words if word not in MODELS]
    chosen = [word.removeprefix("model=") for word in options.words if word.removeprefix("model=") in MODELS]
    soak_each(chosen or (["transe"] if overrides else list(MODELS)), options.kills, overrides)
