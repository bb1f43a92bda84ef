"""Every family, stopped and resumed, is bit for bit the run that was left alone."""

import multiprocessing
from itertools import product

import pytest
import torch

from families import FAMILIES
from lehr.config import Catalog
from lehr.tasks.graph import TransE
from lehr.testing import check_contract
from support import needs_gpu

SETTINGS = {
    "plain": [],
    "accumulation_workers_clipping": [
        *("trainer.accumulate_grad_batches=2", "data.num_workers=2", "trainer.gradient_clip_val=0.05"),
        "schedule@schedules.lr=warmup_cosine",
        "schedules.lr.warmup_steps=3",
    ],
    "two_ranks": ["trainer=ddp", "trainer.accelerator=cpu"],
    "bf16": ["trainer.precision=bf16-mixed"],
}
QUICK = [("plain", family) for family in ("transe", "trajectory", "bert", "vqvae", "vq_transformer")]
LIKE_ANOTHER = ("distmult", "rotate", "vqvae")
"""Only their formulas set the first two apart from ComplEx, and both generators train a VQ-VAE as their first stage."""
CASES = [
    pytest.param(setting, family, marks=[pytest.mark.slow] * ((setting, family) not in QUICK))
    for setting, family in product(SETTINGS, FAMILIES)
    if setting in ("plain", "bf16") or family not in LIKE_ANOTHER
]

pytestmark = pytest.mark.usefixtures("undrawn")


def test_every_model_is_under_contract():
    assert sorted(FAMILIES) == Catalog().options("model")


@pytest.mark.parametrize(("setting", "family"), CASES)
def test_contract(family, setting, tmp_path):
    settings = [each for each in SETTINGS[setting] if family != "vqgan" or "accumulate" not in each]
    check_contract([*FAMILIES[family](tmp_path), *settings], tmp_path)
    assert not multiprocessing.active_children()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "model.p=2 model.loss=cross_entropy model.shared_negatives=true model.negatives=8 optimizer=adagrad",
        "model.loss=margin model.unit_norm=true model.filter_negatives=true optimizer=sgd optimizer.momentum=0.9",
        "model.side_choice=bernoulli model.reciprocal=true schedule@schedules.margin=cyclical optimizer=adamw",
        "model.sparse=true model.unit_norm=true trainer.gradient_clip_val=0.05",
        "model.sparse=true model.shared_negatives=true optimizer=adagrad trainer.devices=2 trainer.accelerator=cpu",
    ],
)
def test_contract_with_each_option_of_transe(options, tmp_path):
    check_contract([*FAMILIES["transe"](tmp_path), *options.split()], tmp_path)


@pytest.mark.slow
@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_contract_on_a_gpu(family, tmp_path):
    check_contract([*FAMILIES[family](tmp_path), "trainer=gpu"], tmp_path)


@pytest.mark.slow
def test_the_contract_catches_a_model_with_hidden_state(tmp_path, monkeypatch):
    losses = TransE.losses

    def forgetful(self, batch):
        self.calls = getattr(self, "calls", 0) + 1
        return {"loss": losses(self, batch)["loss"] * torch.tensor(1 + self.calls / 10)}

    monkeypatch.setattr(TransE, "losses", forgetful)
    with pytest.raises(AssertionError, match="not equal"):
        check_contract(FAMILIES["transe"](tmp_path), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "note"), [(2, "at step 2, after the SIGTERM at step 1\\."), (6, "at step 6, after the SIGTERM at step 4")]
)
def test_the_contract_says_after_which_stop_the_runs_parted(tmp_path, monkeypatch, steps, note):
    losses = TransE.losses

    def forgetful(self, batch):
        self.calls = getattr(self, "calls", 0) + 1
        return {"loss": losses(self, batch)["loss"] * (2 if self.calls >= steps else 1)}

    monkeypatch.setattr(TransE, "losses", forgetful)
    with pytest.raises(AssertionError, match=note):
        check_contract(FAMILIES["transe"](tmp_path), tmp_path)
