import math
import subprocess
import sys

import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import lehr as library
from families import FAMILIES
from instrumented import MOONS, PLAIN, Fitted, fit, mlp, points, trainer_with
from lehr.callbacks import DifferentialPrivacy, ExactResume
from lehr.core.batches import PoissonOrder
from lehr.errors import InputError, RunError
from lehr.nn.products import Linear
from lehr.testing import check_contract, stopping_at
from support import checkpoint, logged, record

opacus = pytest.importorskip("opacus")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("undrawn")]

PRIVATE = ["callbacks=[default,privacy]", "callbacks.privacy.accountant=rdp"]
FIXED_NOISE = [*PRIVATE, "callbacks.privacy.epsilon=null", "callbacks.privacy.noise_multiplier=1.0"]
"""Opacus's search for the noise of a target takes seconds, at every resume."""


class Words(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.table = way, nn.Embedding(9, 4, padding_idx=0)
        self.mix = nn.LSTM(4, 4, batch_first=True) if way == "recurrent" else Linear(4, 4)

    def forward(self, ids):
        states = self.mix(self.table(ids))
        states = (states[0] if self.way == "recurrent" else states.relu_()).mean(1)
        return states @ self.table.weight[1:4].T if self.way == "tied" else states[:, :3]


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.temperature = nn.Linear(4, 3), nn.Parameter(torch.tensor(2.0))

    def forward(self, inputs):
        return self.layer(inputs) / self.temperature


def slightly_penalised():
    module = Fitted(
        mlp(), lambda scores, labels: cross_entropy(scores, labels) + 1e-6 * module.network[0].weight.norm()
    )
    return module


def words():
    return TensorDataset(torch.randint(9, (24, 5)), torch.arange(24) % 3)


def pictures():
    return TensorDataset(torch.randn(24, 2, 4, 4), torch.arange(24) % 3)


def convolutions(**options):
    layers = nn.Conv2d(2, 4, 3, padding=1, **options), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(64, 3))


def unpadded():
    return nn.Sequential(nn.Conv2d(2, 4, 2), nn.Tanh(), nn.Conv2d(4, 3, 3), nn.Flatten())


def summed(scores, labels):
    return cross_entropy(scores, labels, reduction="sum")


CASES = {
    "linear": (lambda: Fitted(mlp()), points, "mean"),
    "summed": (lambda: Fitted(mlp(), summed), points, "sum"),
    "summed with a constant": (lambda: Fitted(mlp(), lambda *pair: summed(*pair) + 1000), points, "sum"),
    "penalised": (slightly_penalised, points, "one by one"),
    "scalar": (lambda: Fitted(Tempered()), points, "one by one"),
    "convolution": (lambda: Fitted(convolutions()), pictures, "mean"),
    "channels last": (lambda: Fitted(unpadded().to(memory_format=torch.channels_last)), pictures, "mean"),
    "embedding": (lambda: Fitted(Words("plain")), words, "mean"),
    "reflecting": (lambda: Fitted(convolutions(padding_mode="reflect")), pictures, "one by one"),
    "tied": (lambda: Fitted(Words("tied")), words, "one by one"),
    "recurrent": (lambda: Fitted(Words("recurrent")), words, "one by one"),
}


def almost_without_noise(**options):
    privacy = DifferentialPrivacy(noise_multiplier=1e-9, accountant="rdp", **options)
    privacy.measure = dict
    return privacy


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("batch_size", "accumulated"), [(6, 1), (1, 3)])
def test_a_step_is_the_sum_of_each_examples_clipped_gradient(case, batch_size, accumulated):
    """The smaller batches are often empty."""
    make, make_data, way = CASES[case]
    module, data = make(), make_data()
    own = torch.stack([module.gradient_on(*data[[index]]) for index in range(24)])
    limit = float(own.norm(dim=1).median())
    clipped, privacy = own * (limit / own.norm(dim=1, keepdim=True)).clamp(max=1), almost_without_noise(max_norm=limit)
    fit(module, data, privacy, batch_size=batch_size, max_steps=6, accumulate_grad_batches=accumulated)
    assert privacy.way == way and len(module.gradients) == 6
    for step, gradient in enumerate(module.gradients):
        sample = torch.cat([privacy.order.sample(step * accumulated + part) for part in range(accumulated)])
        torch.testing.assert_close(gradient, clipped[sample].sum(0) / (batch_size * accumulated), atol=1e-5, rtol=1e-4)


def test_the_step_is_that_of_opacus_own_optimizer():
    module, data = Fitted(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))), points()
    fit(module, data, privacy := almost_without_noise(max_norm=0.8), max_steps=1)
    module.zero_grad()
    wrapped, sgd = opacus.GradSampleModule(module.network), torch.optim.SGD(module.parameters(), 0.0)
    theirs = opacus.optimizers.DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=0.8, expected_batch_size=8)
    inputs, labels = data[privacy.order.sample(0)]
    cross_entropy(wrapped(inputs), labels).backward()
    theirs.step()
    torch.testing.assert_close(module.gradients[0], torch.cat([w.grad.flatten() for w in module.parameters()]))


def test_the_noise_has_its_deviation_and_is_new_at_each_step():
    module = Fitted(mlp(width=2000), lambda scores, labels: 1e-4 * scores.mean())
    fit(module, points(), DifferentialPrivacy(noise_multiplier=2, max_norm=3, accountant="rdp"), max_steps=2)
    assert float(module.gradients[0].std()) == pytest.approx(2 * 3 / 8, rel=0.02)
    assert abs(torch.corrcoef(torch.stack(module.gradients))[0, 1]) < 0.03


def test_examples_are_sampled_independently_across_ranks_and_accumulation():
    orders = [PoissonOrder(50, 2, 0, rank, 2, 3) for rank in range(2)]
    steps = [torch.cat([order.sample(3 * step + k) for order in orders for k in range(3)]) for step in range(2000)]
    taken, rate = torch.stack([step.bincount(minlength=50) for step in steps]).float(), 12 / 50
    assert taken.max() == 1 and (taken.mean(0) - rate).abs().max() < 4 * math.sqrt(rate * (1 - rate) / 2000)
    assert float(taken.sum(1).var()) == pytest.approx(50 * rate * (1 - rate), rel=0.1)


@pytest.mark.slow
def test_epsilon_is_opacus_own_reaches_the_target_and_counts_the_steps_after_the_best(lehr):
    worst = ["monitor.metric=val/epsilon", "trainer.max_steps=12", "trainer.val_check_interval=6", "logger=none"]
    arguments = ["train", "-cd", PLAIN, *MOONS, *worst, "callbacks=[default,privacy]", "run_dir=run"]
    with stopping_at(8, crash=True):
        lehr(*arguments)
    lehr(*arguments)
    target = {"target_epsilon": 3, "target_delta": 1e-5, "sample_rate": 1 / 3, "steps": 12, "accountant": "prv"}
    accountant, expected = opacus.accountants.PRVAccountant(), {}
    sigma = opacus.accountants.utils.get_noise_multiplier(**target)
    for step in range(1, 13):
        accountant.step(noise_multiplier=sigma, sample_rate=1 / 3)
        expected |= {step: accountant.get_epsilon(1e-5)} if step % 6 == 0 else {}
    assert logged(key="val/epsilon") == pytest.approx(expected) and 2.99 <= expected[12] <= 3
    assert record()["best_step"] == 6 and record()["metrics"]["test/epsilon"] == pytest.approx(expected[12])
    assert lehr("eval", "run", "-cd", PLAIN, "--json").json()["test/epsilon"] == pytest.approx(expected[12])
    assert "to spend ε = 3 over its present length" in lehr.refuses(
        "resume", "run", "-cd", PLAIN, "trainer.max_steps=20"
    )
    assert record()["status"] == "finished"


@pytest.mark.slow
def test_a_stock_trainer_keeps_the_account_and_will_not_pass_the_target():
    def train(steps):
        torch.manual_seed(0)
        privacy, resume = DifferentialPrivacy(2.0, accountant="rdp"), ExactResume("saved", every_n_steps=1)
        trainer = trainer_with(privacy, resume, max_steps=steps)
        trainer.fit(Fitted(mlp()), DataLoader(points(), 8), ckpt_path=resume.latest)
        return privacy.account

    with stopping_at(2):
        train(5)
    assert train(5).steps == 5
    with pytest.raises(InputError, match=r"9 steps would spend ε = 2\.\d+, and the target is 2"):
        train(9)


@pytest.mark.slow
def test_objects_that_are_fitted_again_for_longer_leave_their_run_finished():
    def train(steps):
        given = {"callbacks": [DifferentialPrivacy(3.0, accountant="rdp")], "logger": False, "run_dir": "run"}
        library.fit(Fitted(mlp()), DataLoader(points(), 8), **given, max_steps=steps)

    train(2)
    with pytest.raises(InputError, match="cannot be extended"):
        train(4)
    assert record()["status"] == "finished"


@pytest.mark.slow
def test_a_run_with_a_noise_multiplier_can_be_extended(lehr):
    given = ["callbacks.privacy.epsilon=null", "callbacks.privacy.noise_multiplier=2", "trainer.max_steps=3"]
    lehr("train", "-cd", PLAIN, *MOONS, *PRIVATE, *given, "logger=none", "run_dir=run")
    lehr("resume", "run", "-cd", PLAIN, "trainer.max_steps=7")
    accountant = opacus.accountants.RDPAccountant()
    accountant.history = [(2, 1 / 3, 7)]
    assert record()["metrics"]["test/epsilon"] == pytest.approx(accountant.get_epsilon(1e-5))


@pytest.mark.slow
def test_the_recipe_takes_whole_batches(lehr):
    few = ["data=glyphs", "data.count=72", "data.batch_size=4", "trainer.max_steps=1", "logger=none", "run_dir=run"]
    lehr("train", "experiment=private_fashion_mnist", "callbacks.privacy.accountant=rdp", *few)
    assert checkpoint()["callbacks"]["DifferentialPrivacy"]["way"] == "mean"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["image_classifier", "text_classifier", "transe"])
def test_a_family_resumes_exactly(tmp_path, model):
    check_contract([*FAMILIES[model](tmp_path), *FIXED_NOISE, "trainer.accumulate_grad_batches=2"], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "callbacks.privacy.one_by_one=true"])
def test_two_ranks_resume_exactly_and_stay_in_step(tmp_path, more):
    ranks = ["trainer.devices=2", "trainer.accelerator=cpu", "data.batch_size=4"]
    check_contract([*FAMILIES["image_classifier"](tmp_path), *FIXED_NOISE, *ranks, *more.split()], tmp_path)


@pytest.mark.slow
def test_a_plain_module_resumes_exactly(tmp_path):
    check_contract([*MOONS, *PRIVATE], tmp_path, [PLAIN])


class Counting(nn.Linear):
    def forward(self, inputs):
        self.seen += inputs.sum()
        return super().forward(inputs)


class Numbered(nn.Module):
    def forward(self, inputs):
        return inputs.argmax(1)


def sometimes_mixed(scores, labels):
    return cross_entropy((scores + scores.flip(0)) / 2 if torch.rand(()) < 0.3 else scores, labels)


def counting():
    (layer := Counting(4, 3)).register_buffer("seen", torch.zeros(()))
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Fitted(nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))), "network.1 normalises over a batch"),
        (lambda: Fitted(counting()), "changes network.seen itself"),
        (
            lambda: Fitted(nn.Sequential(Numbered(), nn.Embedding(9, 3, max_norm=0.1))),
            "changes network.1.weight itself",
        ),
        (lambda: Fitted(Tempered(), lambda z, _: cross_entropy(z @ z.T, torch.arange(len(z)))), "has no gradient"),
        (lambda: Fitted(mlp(), sometimes_mixed), "depends on the others"),
        (lambda: Fitted(mlp(), lambda z, _: cross_entropy(z @ z.T, torch.arange(len(z)))), "depends on the others"),
        (lambda: Fitted(mlp(), nn.CrossEntropyLoss(torch.tensor([9.0, 1, 5]))), "depends on the others"),
    ],
)
def test_a_module_that_would_leak_is_refused_before_a_step(make, reason):
    with pytest.raises(InputError, match=f"DP-SGD does not suit this run: .*{reason}"):
        fit(module := make(), points(), DifferentialPrivacy(noise_multiplier=1), max_steps=2)
    assert not module.batches


def test_class_weights_are_noticed_though_the_rare_class_comes_last():
    data = TensorDataset(torch.randn(400, 4), (torch.arange(400) >= 380).long())
    with pytest.raises(InputError, match="depends on the others"):
        fit(Fitted(mlp(2), nn.CrossEntropyLoss(torch.tensor([1.0, 19]))), data, DifferentialPrivacy(3.0), max_steps=2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda module: module.network[0].requires_grad_(False), "frozen or thawed"),
        (lambda module: setattr(module.trainer, "accumulate_grad_batches", 3), "accumulate_grad_batches has changed"),
        (
            lambda module: setattr(module, "loss", nn.CrossEntropyLoss(torch.tensor([9.0, 1, 5]))),
            "depends on the others",
        ),
    ],
)
def test_what_changes_during_training_stops_it(change, reason):
    module = Fitted(mlp())
    module.on_train_epoch_start = lambda: module.current_epoch and change(module)
    with pytest.raises(InputError, match=reason):
        fit(module, points(), almost_without_noise(), max_steps=160)


@pytest.mark.slow
def test_under_a_stock_trainer_no_step_is_left_out_of_the_account():
    privacy, module, loader = DifferentialPrivacy(3.0, accountant="rdp"), Fitted(mlp()), DataLoader(points(), 8)
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = fit(module, loader, privacy, saver, max_steps=6, enable_checkpointing=True)
    assert trainer.test(module, loader, ckpt_path="saved/step=2.ckpt", verbose=False)[0]["test/epsilon"] > 2.98
    fit(module, loader, max_steps=2).save_checkpoint("plain.ckpt")
    with pytest.raises(InputError, match="at step 2, and its account at 0"):
        trainer_with(DifferentialPrivacy(3.0), max_steps=4).fit(module, loader, ckpt_path="plain.ckpt")


def test_a_sum_without_noise_never_reaches_the_weights():
    module = Fitted(mlp())
    module.training_step = lambda batch, batch_idx: None if batch_idx else Fitted.training_step(module, batch, 0)
    with pytest.raises(RunError, match="has skipped or repeated one"):
        fit(module, points(), DifferentialPrivacy(noise_multiplier=1), max_steps=2, accumulate_grad_batches=2)
    assert not module.gradients


def test_a_sampler_that_holds_examples_out_is_not_overridden():
    loader = DataLoader(points(), 4, sampler=SubsetRandomSampler(range(12)))
    with pytest.raises(InputError, match="would ignore the loader's SubsetRandomSampler"):
        fit(Fitted(mlp()), loader, DifferentialPrivacy(noise_multiplier=1), max_steps=2)


@pytest.mark.parametrize(("model", "reason"), [("vqvae", "without noise"), ("vqgan", "optimizers itself")])
def test_a_family_that_does_not_suit_says_why(lehr, tmp_path, model, reason):
    assert reason in lehr.refuses("train", *FAMILIES[model](tmp_path), *PRIVATE, "logger=none", "run_dir=run")


def test_adahessian_is_refused(lehr, tiny):
    assert "AdaHessian takes second derivatives" in lehr.refuses("train", *tiny, *PRIVATE, "optimizer=adahessian")


def test_it_takes_one_way_to_set_the_noise_and_names_its_extra(lehr, tiny, monkeypatch):
    assert "Set the other to null" in lehr.refuses("train", *tiny, *PRIVATE, "callbacks.privacy.noise_multiplier=1")
    monkeypatch.setitem(sys.modules, "opacus.accountants.utils", None)
    assert "lehr[privacy]" in lehr.refuses("train", *tiny, *PRIVATE)


@pytest.mark.slow
def test_opacus_is_imported_only_when_asked_for_and_leaves_logging_alone():
    script = "import sys, logging, lehr.callbacks as c; assert 'opacus' not in sys.modules; c.DifferentialPrivacy(1.0)"
    subprocess.run([sys.executable, "-c", f"{script}; assert not logging.getLogger().handlers"], check=True)
