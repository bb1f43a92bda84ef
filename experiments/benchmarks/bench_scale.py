"""Time and memory on large inputs, which are generated here."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import apart, lehr_run, peak_mb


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


def load(overrides: str) -> tuple[float, float]:
    from lehr.config import Catalog, compose
    from lehr.training.plan import check

    data = check(compose(overrides.split(), Catalog()), Catalog()).data.build()
    began = time.perf_counter()
    data.load()
    return time.perf_counter() - began, peak_mb()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        graph, text = Path(scratch, "graph.tsv"), Path(scratch, "text.txt")
        for triples, entities in ((300_000, 50_000), (3_000_000, 500_000)):
            write_graph(graph, triples, entities)
            data = (
                f"data=triples data.path={graph} data.val_fraction={500 / triples} data.test_fraction={500 / triples}"
            )
            seconds, memory = apart(load, data)
            run = apart(lehr_run, f"{data} model.sparse=true", 100)
            print(
                f"{triples:,} triples, {entities:,} entities: loads in {seconds:.1f} s and {memory:,.0f} MB; "
                f"a sparse step takes {1000 / run['steps_per_second']:.0f} ms; the whole run, {run['peak_mb']:,.0f} MB",
                flush=True,
            )
        os.environ["LEHR_CACHE"] = scratch
        for megabytes in (10, 100):
            write_text(text, megabytes)
            seconds, memory = apart(load, f"model=bert data=text data.path={text}")
            print(f"{megabytes} MB of text: vocabulary and tokens in {seconds:.0f} s and {memory:,.0f} MB", flush=True)
