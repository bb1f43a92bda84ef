"""A large graph validates on a fixed sample, in short batches, and is tested whole."""

from pathlib import Path

import pytest
import torch

from lehr.tasks.graph import TransE
from lehr.tasks.graph.data import Benchmark, Triples
from lehr.tasks.graph.graph import Graph
from support import needs_data, record, write_graph


def data_of(entities, held_out, **options):
    triples = torch.stack([torch.arange(held_out), torch.zeros(held_out).long(), torch.arange(held_out) + 1], 1)
    data = Triples(Path("unread"), batch_size=512, eval_batch_size=4096, **options)
    data.splits = data.stored_splits(Graph([""] * entities, ["r"], triples[:1], triples, triples))
    return data


@pytest.mark.slow
def test_a_million_entities_validate_on_a_fixed_sample_in_short_batches():
    data = data_of(1_000_000, 150_000)
    val, whole = data.splits.val, data_of(1_000_000, 150_000, val_sample="all").splits
    assert len(val) == len(val.unique(dim=0)) == 1000 and "sample of 1,000 of its 150,000" in data.splits.description
    assert val[:, 0].float().mean() == pytest.approx(75_000, rel=0.1)  # drawn from all of them
    assert data_of(1_000_000, 150_000).splits.val.equal(val)
    assert len(whole.val) == len(data.splits.info.val) == len(data.splits.test) == 150_000
    assert whole.fingerprint == data.splits.fingerprint and "sample" not in whole.description
    for loader, count in ((data.val_dataloader(), 1000), (data.test_dataloader(), 150_000)):
        sizes = [len(batch) for batch in loader]
        assert sum(sizes) == count and max(sizes) < 300


@pytest.mark.parametrize("name", [pytest.param(n, marks=needs_data(n)) for n in ("fb15k237", "wn18rr", "codex_s")])
def test_the_published_graphs_validate_whole_in_the_batches_that_were_asked_for(name):
    data = Benchmark(name, batch_size=512, eval_batch_size=4096)
    assert [batch.tolist() for batch in data.val_dataloader()] == [b.tolist() for b in data.splits.info.val.split(4096)]


def test_the_filter_knows_the_triples_outside_the_sample():
    """Entity 0 has every other as a validation tail, so with them all filtered out, a tail ranks first or second."""
    val = torch.tensor([[0, 0, tail] for tail in range(1, 50)])
    data = Triples(Path("unread"), batch_size=1, val_sample=5)
    splits = data.stored_splits(Graph([""] * 50, ["r"], val[:1], val, val[:1]))
    count, _, rank_sum = TransE(splits.info, dim=4).tally(splits.val)["sums"][0, 0, :3]
    assert count == 5 and rank_sum <= 10


@pytest.mark.slow
def test_a_run_says_that_it_samples_and_eval_ranks_all_if_asked(lehr, tiny):
    write_graph(Path("graph.tsv"), count=250)
    last = ["trainer.val_check_interval=12"]
    said = lehr("train", *tiny, *last, "data.val_sample=3")
    assert "Validation ranks a fixed sample of 3 of its 12 triples" in said.out + said.err
    lehr("train", *tiny, *last, "run_dir=whole")
    sampled, whole = record()["metrics"], record("whole")["metrics"]
    assert sampled["test/mrr"] == whole["test/mrr"] and sampled["val/mrr"] != whole["val/mrr"]
    assert record()["data"] == record("whole")["data"] | {"val": 3, "val_sampled_from": 12}
    assert lehr("eval", "run", "split=val", "--json").json()["val/mrr"] == sampled["val/mrr"]
    assert lehr("eval", "run", "split=val", "data.val_sample=all", "--json").json()["val/mrr"] == whole["val/mrr"]
    assert "data.val_sample=0" in lehr.refuses("train", *tiny, "data.val_sample=0", "run_dir=run2")
