"""A step's cost: each family beside the first release, and `ExactResume` beside a stock Trainer.

A shared machine's speed drifts by more than these differences. So the two sides take turns, a short stretch of steps
each, and the figure is the median over those pairs.
"""

import statistics
import tempfile
from pathlib import Path

from measuring import RELEASE, SOURCE, paired_milliseconds, show_cost, training_in_turns, unpacked_release

FAMILIES = {
    "transe": (28, []),
    "trajectory": (8, []),
    "bert": (4, []),
    "vqvae": (4, []),
    "vq_transformer": (2, ["first_stage.trainer.max_steps=1"]),
}
"""The steps in a stretch, and further arguments. TransE's are four whole epochs."""
AS_THEN = {"trajectory": ["model.heads=0", "model.central=false", "model.neighbour_dropout=0"]}
"""What gives today's default model the network that it had in the first release."""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        release = unpacked_release(folder := Path(name))
        for model, (stretch, more) in FAMILIES.items():
            command = training_in_turns(folder, [f"model={model}", *more])
            sides = [(command, release), (command + AS_THEN.get(model, []), SOURCE)]
            then, now = paired_milliseconds(sides, stretch, folder)
            ratio = statistics.median(new / old for old, new in zip(then, now, strict=True))
            print(f"A step of {model}: {statistics.median(now):.2f} ms, {ratio - 1:+.1%} beside {RELEASE}", flush=True)
        stock, exact = paired_milliseconds(
            [(["-m", "taking_turns", way], SOURCE) for way in ("stock", "exact")], 200, folder
        )
        added = statistics.median(new - old for old, new in zip(stock, exact, strict=True))
        show_cost("A stock Trainer's step of a tiny module", statistics.median(stock), "ms")
        show_cost("A stock Trainer's step: what `ExactResume` adds", added, "ms")
