from itertools import combinations, product
from pathlib import Path

import pytest
import torch
from sklearn.metrics import mutual_info_score

from lehr.testing import check_contract
from support import ROOT, example, record

FOLDER = ROOT / "examples/potts"


potts = example("potts")


def train(lehr, *arguments):
    lehr("train", "--config-dir", FOLDER, "model=potts", "seed=1", "logger=none", "run_dir=run", *arguments)
    return record()["metrics"]


@pytest.fixture
def small(potts):
    """A model of four sites and three states: its fields, couplings, every sequence, and their probabilities."""
    fields, couplings = torch.randn(4, 3), potts.symmetric(torch.randn(4, 4, 3, 3))
    sequences = list(product(range(3), repeat=4))
    scores = [
        sum(fields[i, s[i]] for i in range(4)) + sum(couplings[i, j, s[i], s[j]] for i, j in combinations(range(4), 2))
        for s in sequences
    ]
    return fields, couplings, torch.tensor(sequences), torch.stack(scores).softmax(0)


def test_the_conditionals_are_those_of_the_enumerated_distribution(potts, small):
    fields, couplings, sequences, probabilities = small
    joint = probabilities.view(3, 3, 3, 3)
    expected = torch.stack([(joint / joint.sum(site, keepdim=True)).flatten() for site in range(4)], dim=1)
    conditionals = potts.conditional_logits(sequences, fields, couplings).softmax(2)
    torch.testing.assert_close(conditionals.gather(2, sequences[..., None])[..., 0], expected)
    torch.testing.assert_close(potts.pseudo_loss(sequences, fields, couplings), -expected.log().mean())


@pytest.mark.slow
def test_gibbs_sampling_draws_from_the_enumerated_distribution(potts, small):
    fields, couplings, _, probabilities = small
    drawn = potts.gibbs(20_000, fields, couplings, torch.Generator().manual_seed(0))
    frequencies = (drawn @ torch.tensor([27, 9, 3, 1])).bincount(minlength=81) / len(drawn)
    assert (frequencies - probabilities).abs().sum() / 2 < 0.03


def test_what_a_field_could_carry_adds_no_strength(potts):
    couplings = torch.eye(3).expand(2, 2, 3, 3) + torch.randn(2, 2, 3, 1) + torch.randn(2, 2, 1, 3)
    torch.testing.assert_close(potts.coupling_strength(couplings), torch.full((2, 2), 2**0.5))


def test_mutual_information_is_that_of_scikit_learn(potts):
    sequences = torch.randint(3, (50, 4))
    expected = [[mutual_info_score(one, other) for other in sequences.T] for one in sequences.T]
    torch.testing.assert_close(potts.mutual_information(sequences), torch.tensor(expected))


@pytest.mark.slow
def test_couplings_find_the_planted_contacts_that_mutual_information_misses(lehr):
    metrics = train(lehr, "model.sequences=4000", "trainer.max_epochs=15")
    assert metrics["test/couplings_precision"] > 0.92
    assert metrics["test/information_precision"] < metrics["test/couplings_precision"] - 0.1
    assert Path("run/potts.png").is_file()


@pytest.mark.slow
def test_the_contract(tmp_path):
    check_contract(["model=potts", "model.sites=5", "model.contacts=4", "model.sequences=1500"], tmp_path, [FOLDER])
