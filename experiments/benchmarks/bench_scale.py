"""Time and memory on large inputs, which are generated here."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import RELEASE, SOURCE, apart, lehr_run, peak_mb, unpacked_release


def write_graph(path: Path, triples: int, entities: int) -> None:
    rows = np.random.default_rng(0).integers((entities, 100, entities), size=(triples, 3))
    with path.open("w") as file:
        for part in np.array_split(rows, 100):
            file.writelines(
                f"entity_{head}\trelation_{relation}\tentity_{tail}\n" for head, relation, tail in part.tolist()
            )


def write_text(path: Path, megabytes: int) -> None:
    dice = np.random.default_rng(0)
    words = np.array(["".join(dice.choice(list("etaoinshrdlucmfw"), dice.integers(2, 9))) for _ in range(30_000)])
    with path.open("w") as file:
        while file.tell() < megabytes * 10**6:
            file.writelines(" ".join(line) + "\n" for line in words[dice.zipf(1.2, (1000, 80)) % len(words)].tolist())


def load(overrides: str, source: Path) -> tuple[float, float, float]:
    """By the Lehr under `source`, in a process that has not imported another. Its imports are not timed."""
    sys.path.insert(0, str(source))
    from lehr.runs.plan import check

    from lehr.config import Catalog, compose

    with tempfile.TemporaryDirectory() as os.environ["LEHR_CACHE"]:
        data = check(compose(overrides.split(), Catalog()), Catalog()).data.build()
        began, imports = time.perf_counter(), peak_mb()
        data.load()
        return time.perf_counter() - began, peak_mb() - imports, imports


def beside_the_release(overrides: str, release: Path, turns: int) -> str:
    now, then = np.median([[apart(load, overrides, source) for source in (SOURCE, release)] for _ in range(turns)], 0)
    return (
        f"read in {now[0]:.1f} s, with {now[1]:,.0f} MB above the imports' {now[2]:,.0f}; at {RELEASE}, in "
        f"{then[0]:.1f} s ({then[0] / now[0]:.2f} times as long), with {then[1]:,.0f} MB above {then[2]:,.0f}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        graph, text = Path(scratch, "graph.tsv"), Path(scratch, "text.txt")
        release = unpacked_release(Path(scratch))
        for triples, entities in ((300_000, 50_000), (3_000_000, 500_000)):
            write_graph(graph, triples, entities)
            data = (
                f"data=triples data.path={graph} data.val_fraction={500 / triples} data.test_fraction={500 / triples}"
            )
            reading = beside_the_release(data, release, turns=3)
            run = apart(lehr_run, f"{data} model.sparse=true", 100)
            print(
                f"{triples:,} triples, {entities:,} entities: {reading}; "
                f"a sparse step takes {1000 / run['steps_per_second']:.0f} ms; the whole run, {run['peak_mb']:,.0f} MB",
                flush=True,
            )
        for megabytes in (10, 100):
            write_text(text, megabytes)
            reading = beside_the_release(f"model=bert data=text data.path={text}", release, turns=2)
            print(f"{megabytes} MB of text, with a new vocabulary: {reading}", flush=True)
