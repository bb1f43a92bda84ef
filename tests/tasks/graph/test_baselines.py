"""The two baselines, and triple classification."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lehr as library
from lehr.tasks.graph import baselines, classification, splitting
from lehr.tasks.graph.data import Benchmark, Geography
from lehr.tasks.graph.graph import Facts, Questions
from support import needs_data, record, write, write_graph


@given(st.integers(2, 12), st.integers(2, 80))
def test_the_frequency_baseline_equals_counting(entities, count):
    triples = torch.stack([torch.randint(size, (count,)) for size in (entities, 3, entities)], dim=1)
    train, facts = triples[: count // 2], set(map(tuple, triples.tolist()))
    expected = []
    for end in (2, 0):
        for triple in triples.tolist():
            counts = Counter(each[end] for each in train.tolist() if each[1] == triple[1])
            rivals = [counts[e] for e in range(entities) if (*triple[:end], e, *triple[end + 1 :]) not in facts]
            own = counts[triple[end]]
            expected.append(1 + sum(each > own for each in rivals) + sum(each == own for each in rivals) / 2)
    baseline = baselines.FrequentAnswers(train, Facts(triples, entities, 3))
    assert baseline.ranks(Questions.both_sides(triples)).tolist() == expected


def test_shuffling_keeps_every_degree_and_little_else():
    graph = Geography(1).load().info
    mixed, count = baselines.shuffled(graph.train, len(graph.entities)), len(graph.entities)
    for columns in ([0, 1], [1, 2]):
        assert sorted(mixed[:, columns].tolist()) == sorted(graph.train[:, columns].tolist())
    assert len(splitting.distinct(mixed, count)) == len(mixed)
    assert splitting.count_shared(mixed, graph.train, count) < 0.15 * len(mixed)


@pytest.mark.slow
def test_a_model_beats_both_baselines_and_the_shuffled_one_learns_no_real_triple(lehr):
    short = ["model=complex", "model.dim=16", "model.filter_negatives=true", "trainer.max_steps=60", "logger=none"]
    lehr("train", *short, "run_dir=run")
    assert "shuffled with their degrees kept" in lehr("train", *short, "run_dir=mixed", "data.shuffled=true").err
    real, mixed = record()["metrics"], record("mixed")["metrics"]
    assert real["test/baseline_mrr"] == mixed["test/baseline_mrr"] < real["test/mrr"] / 2
    assert mixed["test/mrr"] < real["test/mrr"] / 2
    model = library.load("mixed").model()
    assert len(model._training_facts.codes) == 2 * len(model.graph.train)
    questions = Questions.both_sides(model.graph.train)
    assert model._training_facts.contains(questions, questions.answers[:, None]).float().mean() < 0.15
    assert lehr("eval", "mixed", "--json").json()["test/mrr"] == mixed["test/mrr"]
    assert Path("run/media/by_relation.csv").read_text().partition("\n")[0].endswith(",baseline_mrr")


@given(st.integers(1, 40))
def test_no_threshold_is_right_more_often_than_the_chosen_one(count):
    scores, is_true, relations = (
        torch.randint(6, (count,)).double(),
        torch.rand(count) < 0.5,
        torch.randint(3, (count,)),
    )
    chosen = classification.thresholds(scores, is_true, relations, 4)
    for relation, threshold in enumerate(chosen):
        own = relations == relation if relation < 3 else relations >= 0  # the fourth has no triples
        best = max(((scores[own] > each) == is_true[own]).sum() for each in range(-1, 6))
        assert ((scores[own] > threshold) == is_true[own]).sum() == best


def write_graph_with_false_triples():
    rows = write_graph(Path("all.tsv")).read_text().splitlines()
    np.random.default_rng(0).shuffle(rows)
    false = [f"{tail}\tr0\t{head}" for head, relation, tail in map(str.split, rows) if relation == "r0"]
    parts = {"train": rows[40:], "valid": rows[:20], "test": rows[20:40]}
    parts |= {"valid_negatives": false[:20], "test_negatives": [*false[20:35], "stranger\tr0\te1", rows[50]]}
    for name, lines in parts.items():
        write(f"graph/{name}.txt", "\n".join(lines))


@pytest.mark.slow
def test_accuracy_follows_from_the_scores_and_the_exported_thresholds(lehr, tiny):
    write_graph_with_false_triples()
    said = lehr("train", *tiny, "data.path=graph", "monitor.metric=val/accuracy").err
    assert "20 validation and 15 test triples that are false. Left out 2 more" in said and "Left out of" not in said
    lehr("export", "run", "out=out")
    thresholds, right = dict(zip(("r0", "r1", "r2"), np.load("out/thresholds.npy"), strict=True)), []
    for name, count in (("test", 20), ("test_negatives", 15)):
        for row in lehr("predict", "run", f"input=graph/{name}.txt", "--json").json()[:count]:
            assert row["plausible"] == (row["score"] > thresholds[row["relation"]])
            right.append(row["plausible"] == (name == "test"))
    assert record()["metrics"]["test/accuracy"] == pytest.approx(np.mean(right))
    assert lehr("eval", "run", "--json").json()["test/accuracy"] == pytest.approx(np.mean(right))


@pytest.mark.slow
def test_the_baseline_counts_only_what_was_trained_on_when_another_file_is_tested(lehr, tiny):
    write_graph_with_false_triples()
    lehr("train", *tiny, "data.path=graph")
    again = lehr("eval", "run", "data.path=graph/test.txt", "--json").json()
    assert again["test/baseline_mrr"] == pytest.approx(record()["metrics"]["test/baseline_mrr"])


@pytest.mark.slow
def test_false_triples_change_no_fingerprint_and_bad_ones_stop_no_run(lehr, tiny):
    write_graph_with_false_triples()
    lehr("train", *tiny, "data.path=graph")
    write("graph/valid_negatives.txt", "1 2 3 4 5\n6 7 8 9 10\n")
    assert "false triples are not used" in lehr("train", *tiny, "data.path=graph", "run_dir=other").err
    assert record()["data"] == record("other")["data"] and "test/accuracy" not in record("other")["metrics"]


@needs_data("codex_s")
def test_codex_has_as_many_false_triples_as_true_ones():
    graph = Benchmark("codex_s", batch_size=1).load().info
    assert (len(graph.val_false), len(graph.test_false)) == (len(graph.val), len(graph.test)) == (1827, 1828)
