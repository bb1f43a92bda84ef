"""TransE beside PyKEEN on FB15k-237: L1, dimension 200, batch 1024, independent negatives, Adam."""

import logging
import time
import warnings

from measuring import apart, lehr_run, show

SETTINGS = "data=fb15k237 model.dim=200 model.p=1 data.batch_size=1024"
BATCHES = {1: 100, 64: 20}


def pykeen_figures() -> dict[str, float]:
    import torch
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import TransE
    from pykeen.training import SLCWATrainingLoop
    from pykeen.triples import CoreTriplesFactory

    from lehr.tasks.graph.data import Benchmark

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    graph = Benchmark("fb15k237", batch_size=1).load().info
    train, test = (split[torch.randperm(len(split))] for split in (graph.train, graph.test))
    figures = {}
    for negatives, batches in BATCHES.items():
        factory = CoreTriplesFactory(train[: 1024 * batches], len(graph.entities), len(graph.relations))
        model = TransE(triples_factory=factory, embedding_dim=200, scoring_fct_norm=1, random_seed=0)
        sampling = {"negative_sampler_kwargs": {"num_negs_per_pos": negatives}}
        loop = SLCWATrainingLoop(
            model=model, triples_factory=factory, optimizer="adam", automatic_memory_optimization=False, **sampling
        )
        options = {"batch_size": 1024, "use_tqdm": False, "pin_memory": False}
        loop.train(factory, num_epochs=1, **options)  # warm-up
        began = time.perf_counter()
        loop.train(factory, num_epochs=2, continue_training=True, **options)
        figures[f"train {negatives}"] = 1024 * batches / (time.perf_counter() - began)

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
