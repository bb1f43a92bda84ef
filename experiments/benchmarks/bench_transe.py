"""The graph models on FB15k-237: beside PyKEEN, beside the first release, and beside their bare matrix products."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from measuring import (
    RELEASE,
    SOURCE,
    apart,
    lehr_run,
    paired_milliseconds,
    peak_mb,
    show,
    show_cost,
    training_in_turns,
    unpacked_release,
)

GRAPH = "data=fb15k237 data.batch_size=1024"
INDEPENDENT = f"{GRAPH} model.dim=200"
SHARED = f"{GRAPH} model.dim=256 model.p=2 model.loss=cross_entropy model.negatives=1024 model.shared_negatives=true"
LIKE_TRANSE = (
    "optimizer=adam optimizer.lr=0.005 model.loss=self_adversarial model.n3=0 model.shared_negatives=false "
    "model.anchor_negative=false model.reciprocal=false +trainer.limit_test_batches=0"
)
CASES = {
    ("TransE", 1): (100, "3×"),
    ("TransE", 64): (10, "25×"),
    ("ComplEx", 64): (4, "10×"),
    ("RotatE", 64): (4, "10×"),
}
"""By model and negatives: the batches that PyKEEN is timed on, and the ratio that is wanted."""


def pykeen_figures(name: str, negatives: int, batches: int, ranks: bool) -> dict[str, float]:
    import torch
    from peers import pykeen_training
    from pykeen.evaluation import RankBasedEvaluator

    from lehr.tasks.graph.data import Benchmark

    graph = Benchmark("fb15k237", batch_size=1).load().info
    train, test = (split[torch.randperm(len(split))] for split in (graph.train, graph.test))
    sizes = len(graph.entities), len(graph.relations)
    model, speed = pykeen_training(train[: 1024 * batches], *sizes, 200, negatives, 1024, name=name)

    def seconds_for_1000(count: int, batch_size: int) -> float:
        began, known = time.perf_counter(), [graph.train, graph.val, graph.test]
        RankBasedEvaluator().evaluate(model, test[:count], batch_size, use_tqdm=False, additional_filter_triples=known)
        return (time.perf_counter() - began) * 1000 / count

    if not ranks:
        return {"train": speed}
    best = min((1, 2, 4, 16, 64), key=lambda size: seconds_for_1000(64, size))
    return {"train": speed, "rank": seconds_for_1000(1000, best)}


def beside_pykeen() -> None:
    for (name, negatives), (batches, bar) in CASES.items():
        peer = apart(pykeen_figures, name, negatives, batches, negatives == 1)
        own = f"model={name.lower()} model.negatives={negatives} {LIKE_TRANSE * (name != 'TransE')}"
        ours = apart(lehr_run, f"{INDEPENDENT} {own} data.val_sample=100 model.frequency_baseline=false", 400)
        what = f"{name}, triples a second, {negatives} negative{'s' * (negatives > 1)}"
        show(what, ours["examples_per_second"], "PyKEEN", peer["train"], bar)
        if "rank" in peer:
            what = f"{name}, seconds to rank 1,000 test triples"
            show(what, 1000 * ours["test_seconds"] / ours["test"], "PyKEEN", peer["rank"], "50×", lower_is_better=True)


def in_turns(folder: Path) -> None:
    own = training_in_turns(folder, f"{INDEPENDENT} model.negatives=64".split())
    then, now = paired_milliseconds([(own, unpacked_release(folder)), (own, SOURCE)], 4, folder)
    ratio = statistics.median(old / new for old, new in zip(then, now, strict=True))
    print(f"TransE at 64 negatives: {statistics.median(now):.1f} ms a step, {ratio:.2f}× {RELEASE} (wanted: 1.5×)")
    for what, is_sparse in {"dense Adam": "false", "sparse Adam": "true"}.items():
        step = training_in_turns(folder, f"{SHARED} model.sparse={is_sparse}".split())
        bare, whole = paired_milliseconds([(["-m", "bare_products"], SOURCE), (step, SOURCE)], 4, folder)
        ratio = statistics.median(each / products for products, each in zip(bare, whole, strict=True))
        show_cost(f"A step with 1,024 shared negatives and {what}", statistics.median(whole), "ms")
        show_cost(f"A step with 1,024 shared negatives and {what}, over its bare matrix products", ratio, "times")
    print("(wanted: at most 1.4 times the bare products)", flush=True)


def train_and_write_questions(folder: Path) -> None:
    import lehr

    short = ["trainer.max_steps=1", "data.val_sample=1", "+trainer.limit_test_batches=0", "logger=none"]
    graph = lehr.train("experiment=complex_fb15k237", *short, {"run_dir": str(folder / "run")}).model().graph
    draw = random.Random(0).choices
    rows = zip(*(draw(labels, k=10**6) for labels in (graph.entities, graph.relations, graph.entities)), strict=True)
    (folder / "in.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))


def predict(folder: Path) -> float:
    from lehr.cli import main

    assert main(["predict", str(folder / "run"), f"input={folder / 'in.tsv'}", f"out={folder / 'out.tsv'}"]) == 0
    return peak_mb()


def a_million_triples(folder: Path) -> None:
    apart(train_and_write_questions, folder)
    began, megabytes = time.perf_counter(), apart(predict, folder)
    seconds = time.perf_counter() - began
    show_cost("`lehr predict` on a million triples", seconds, "s")
    show_cost("`lehr predict` on a million triples, peak memory", megabytes, "MB")


def main() -> None:
    beside_pykeen()
    with tempfile.TemporaryDirectory() as folder:
        in_turns(Path(folder))
        a_million_triples(Path(folder))
