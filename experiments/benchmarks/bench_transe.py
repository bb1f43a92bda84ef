"""TransE beside PyKEEN on FB15k-237: L1, dimension 200, batch 1024, independent negatives, Adam."""

import time

from measuring import apart, lehr_run, show

SETTINGS = "data=fb15k237 model.dim=200 model.p=1 data.batch_size=1024"
BATCHES = {1: 100, 64: 20}


def pykeen_figures() -> dict[str, float]:
    import torch
    from peers import pykeen_transe
    from pykeen.evaluation import RankBasedEvaluator

    from lehr.tasks.graph.data import Benchmark

    graph = Benchmark("fb15k237", batch_size=1).load().info
    train, test = (split[torch.randperm(len(split))] for split in (graph.train, graph.test))
    figures = {}
    for negatives, batches in BATCHES.items():
        sizes = len(graph.entities), len(graph.relations)
        model, figures[f"train {negatives}"] = pykeen_transe(train[: 1024 * batches], *sizes, 200, negatives, 1024)

    def seconds_for_1000(count: int, batch_size: int) -> float:
        began, known = time.perf_counter(), [graph.train, graph.val, graph.test]
        RankBasedEvaluator().evaluate(model, test[:count], batch_size, use_tqdm=False, additional_filter_triples=known)
        return (time.perf_counter() - began) * 1000 / count

    best = min((1, 2, 4, 16, 64), key=lambda size: seconds_for_1000(64, size))
    return figures | {"batch size": best, "rank": seconds_for_1000(1000, best)}


def main() -> None:
    peer = apart(pykeen_figures)
    for negatives, bar in ((1, "3×"), (64, "10×")):
        ours = apart(lehr_run, f"{SETTINGS} model.negatives={negatives}", 400)
        what = f"TransE, triples a second at {negatives} negatives"
        show(what, ours["examples_per_second"], "PyKEEN", peer[f"train {negatives}"], bar)
    what = f"TransE, seconds to rank 1,000 (the peer's best batch: {peer['batch size']})"
    show(what, 1000 * ours["test_seconds"] / ours["test"], "PyKEEN", peer["rank"], "50×", lower_is_better=True)
