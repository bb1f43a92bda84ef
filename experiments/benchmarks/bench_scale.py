"""Time and memory on large inputs, which are generated here."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import RELEASE, SOURCE, apart, lehr_run, peak_mb, show_cost, unpacked_release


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


def read(what: str, overrides: str, release: Path, turns: int) -> None:
    now, then = np.median([[apart(load, overrides, source) for source in (SOURCE, release)] for _ in range(turns)], 0)
    show_cost(f"{what}: reading", float(now[0]), "s")
    show_cost(f"{what}: reading, peak memory above the imports'", float(now[1]), "MB")
    print(
        f"At {RELEASE}: {then[0]:.1f} s, and {then[1]:,.0f} MB above {then[2]:,.0f}. The imports take {now[2]:,.0f} MB."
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
            read(what := f"{triples:,} triples of {entities:,} entities", data, release, turns=3)
            run = apart(lehr_run, f"{data} model.sparse=true", 100)
            show_cost(f"{what}: a sparse step", 1000 / run["steps_per_second"], "ms")
            show_cost(f"{what}: the whole run's peak memory", run["peak_mb"], "MB")
        for megabytes in (10, 100):
            write_text(text, megabytes)
            read(f"{megabytes} MB of text", f"model=bert data=text data.path={text}", release, turns=2)
