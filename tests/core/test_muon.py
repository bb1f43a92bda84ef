import copy

import pytest
import torch
from torch import nn

from families import FAMILIES
from lehr.core.ensemble import Ensemble
from lehr.core.muon import Muon, orthogonalised
from lehr.testing import check_contract

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_the_iteration_applies_its_polynomial_to_the_singular_values(shape):
    left, values, right = torch.linalg.svd(matrix := torch.randn(shape), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix, 5), left * values @ right, atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


def test_layers_move_as_under_torchs_muon_and_the_rest_as_under_adamw():
    ours = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 20), nn.LayerNorm(20), nn.Linear(20, 6), nn.Linear(6, 9))
    ours[4].weight = ours[0].weight
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    matrices, vectors = [theirs[1].weight, theirs[3].weight], [each for each in theirs.parameters() if each.ndim == 1]
    optimizers = [
        Muon(lr=0.01, weight_decay=0.5).build_for(ours),
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": [theirs[0].weight], "weight_decay": 0.5}, {"params": vectors}], 0.01, weight_decay=0
        ),
    ]
    for _ in range(4):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for (name, one), other, before in zip(
        ours.named_parameters(), theirs.parameters(), start.parameters(), strict=True
    ):
        share = 0.03 if name in ("1.weight", "3.weight") else 1e-5  # torch's iterates in bfloat16
        assert (one - other).norm() < share * (other - before).norm(), name


def test_an_ensembles_factors_are_not_orthogonalised():
    Ensemble(network := nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3, bias=False)), members=2)
    network = copy.deepcopy(network)
    names = {weight: name for name, weight in network.named_parameters()}
    (group,) = (group for group in Muon(lr=0.01).build_for(network).param_groups if group["orthogonalise"])
    assert [names[weight] for weight in group["params"]] == ["0.weight", "1.weight"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["transe", "trajectory", "text_classifier", "vqvae"])
def test_any_model_resumes_exactly_under_it(family, tmp_path):
    check_contract([*FAMILIES[family](tmp_path), "optimizer=muon"], tmp_path)
