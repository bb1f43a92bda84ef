"""A step's cost: each family beside the first release, and `ExactResume` beside a stock Trainer.

A shared machine's speed drifts by more than these differences. So the two sides take turns, a short stretch of steps
each, and the figure is the median over those pairs.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring  # noqa: F401  (it keeps W&B offline)
from measuring import RELEASE, unpacked_release

HERE = Path(__file__).absolute().parent
PAIRS = 60
FAMILIES = {
    "transe": (28, []),
    "trajectory": (8, []),
    "bert": (4, []),
    "vqvae": (4, []),
    "vq_transformer": (2, ["first_stage.trainer.max_steps=1"]),
}
"""The steps in a stretch, and further arguments. TransE's are four whole epochs."""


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


def main() -> None:
    source = HERE.parents[1] / "src"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unpacked_release(folder)
        (folder / "conf/callbacks").mkdir(parents=True)
        (folder / "conf/callbacks/turns.yaml").write_text("turns:\n  _target_: taking_turns.TakingTurns\n")
        for model, (stretch, more) in FAMILIES.items():
            endless = ["trainer.max_steps=100000", "trainer.val_check_interval=100000", "trainer=cpu", "logger=none"]
            command = [
                "-m",
                "lehr",
                "train",
                "-cd",
                "conf",
                f"model={model}",
                "callbacks=[default,turns]",
                *endless,
                *more,
            ]
            then, now = paired_milliseconds([(command, folder / "release/src"), (command, source)], stretch, folder)
            ratio = statistics.median(new / old for old, new in zip(then, now, strict=True))
            print(f"A step of {model}: {statistics.median(now):.2f} ms, {ratio - 1:+.1%} beside {RELEASE}", flush=True)
        stock, exact = paired_milliseconds(
            [(["-m", "taking_turns", way], source) for way in ("stock", "exact")], 200, folder
        )
        added = statistics.median(new - old for old, new in zip(stock, exact, strict=True))
        print(f"ExactResume adds {added:.3f} ms to a stock step of {statistics.median(stock):.2f} ms")
