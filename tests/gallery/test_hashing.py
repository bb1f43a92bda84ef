from pathlib import Path

import pytest
import torch
from scipy.linalg import hadamard

from lehr.testing import check_contract
from support import ROOT, example, needs_data, record

FOLDER = ROOT / "examples" / "hashing"


hashing = example("hashing")


def test_the_centres_are_hadamards_rows_and_half_their_bits_apart(hashing):
    assert hashing.hadamard_centres(10, 32).tolist() == hadamard(32)[:10].tolist()
    centres = hashing.hadamard_centres(10, 8)
    assert set(torch.pdist(centres, p=0).tolist()) == {4, 8}


@pytest.mark.parametrize("bits", [4, 24])
def test_bits_that_give_no_such_centres_are_refused(hashing, bits):
    with pytest.raises(ValueError, match="power of two"):
        hashing.hadamard_centres(10, bits)


def test_several_labels_vote_on_each_bit_and_a_draw_takes_the_random_one(hashing):
    centres = torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1]])
    labels, ties = torch.tensor([[0.0, 1, 0], [1, 1, 0], [1, 1, 1]]), torch.tensor([-1.0, 1, -1, -1])
    assert hashing.majority(labels, centres, ties).tolist() == [[1, -1, 1, -1], [1, 1, 1, -1], [1, 1, 1, -1]]
    assert hashing.majority(labels, centres, -ties).tolist() == [[1, -1, 1, -1], [1, -1, 1, 1], [1, 1, 1, -1]]


def test_precision_is_that_of_a_plain_search(hashing):
    codes, labels, hits = torch.rand(30, 8) < 0.5, (torch.rand(30, 5) < 0.3).float(), []
    for query in range(30):
        ranked = sorted((int((codes[query] != codes[other]).sum()), other) for other in range(30) if other != query)
        hits += [bool(labels[query] @ labels[other]) for _, other in ranked[:7]]
    assert hashing.precision(hashing.retrieve(codes, 7), labels)[-1].item() == pytest.approx(sum(hits) / len(hits))


@needs_data("fashion_mnist")
def test_the_learnt_hash_retrieves_better_than_random_projections(lehr):
    short = ["model.images=1500", "trainer.max_epochs=8", "trainer.check_val_every_n_epoch=8"]
    lehr("train", "--config-dir", FOLDER, "model=hashing", *short, "seed=1", "logger=none", "run_dir=run")
    metrics = record()["metrics"]
    assert metrics["test/precision"] > metrics["test/projection_precision"] + 0.2
    assert Path("run/hashing.png").is_file()


@needs_data("fashion_mnist")
def test_it_resumes_exactly(tmp_path):
    check_contract(["model=hashing", "model.bits=8", "model.images=192"], tmp_path, [FOLDER])
