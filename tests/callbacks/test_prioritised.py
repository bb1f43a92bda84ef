import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, default_collate

import lehr as library
from families import FAMILIES
from instrumented import MOONS, PLAIN, Fitted, fit, mlp, points
from lehr.callbacks import PrioritisedSampling
from lehr.core.sum_tree import SumTree
from lehr.errors import InputError
from lehr.testing import check_contract
from support import logged

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("undrawn")]

PRIORITISED = "callbacks=[default,prioritised]"


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any), st.integers(0, 9))
def test_the_tree_finds_what_a_running_sum_does(priorities, before):
    tree, places = SumTree(len(priorities)), np.arange(len(priorities))
    tree.set(places, np.full(len(places), before))
    tree.set(places[::-1], np.array(priorities)[::-1])
    shares = np.linspace(0, 1 - 1e-16, 33)
    expected = np.searchsorted(np.cumsum(priorities), shares * sum(priorities), side="right")
    assert tree.find(shares).tolist() == np.minimum(expected, np.flatnonzero(priorities)[-1]).tolist()


def sampled(steps, **options):
    module, data, sampling = Fitted(mlp()), points(), PrioritisedSampling(**options)
    module.network[2].weight.data *= 12  # so that the examples differ in difficulty
    fit(module, data, sampling, batch_size=8, max_steps=steps)
    drawn = [torch.cdist(inputs, data.tensors[0]).argmin(1) for inputs, _ in module.batches]
    errors = (module(data.tensors[0]).softmax(1) - one_hot(data.tensors[1])).norm(dim=1).detach()
    return module, data, drawn, errors


def test_after_one_plain_epoch_examples_are_drawn_by_their_error():
    _, _, drawn, errors = sampled(403, alpha=2, uniform=0.2)
    assert torch.cat(drawn[:3]).sort().values.tolist() == list(range(24))
    expected = 0.8 * errors**2 / (errors**2).sum() + 0.2 / 24
    assert expected.max() > 4 * expected.min()
    torch.testing.assert_close(torch.cat(drawn[3:]).bincount() / 3200, expected, atol=0.003, rtol=0.2)


def test_each_gradient_has_its_annealed_weight():
    module, data, drawn, errors = sampled(10, alpha=1, beta=0.4, uniform=0)
    for step, (chosen, gradient) in enumerate(zip(drawn, module.gradients, strict=True)):
        weights = (24 * errors[chosen] / errors.sum()) ** -((0.4 + 0.6 * step / 10) * (step >= 3))
        module.loss = lambda scores, labels, w=weights: (w * cross_entropy(scores, labels, reduction="none")).mean()
        torch.testing.assert_close(gradient, module.gradient_on(*data[chosen]))


def test_with_beta_at_one_the_mean_gradient_has_no_bias():
    module, data, *_ = sampled(403, alpha=1, beta=1)
    whole = module.gradient_on(*data.tensors)
    assert (torch.stack(module.gradients[3:]).mean(0) - whole).norm() < 0.05 * whole.norm()


@pytest.mark.slow
def test_texts_get_their_own_priorities_though_a_batch_is_sorted(lehr, tmp_path):
    still = [
        "model.dropout=0",
        "optimizer.lr=1e-12",
        "optimizer.groups=[]",
        "trainer.max_steps=8",
        "callbacks.prioritised.alpha=1",
    ]
    lehr("train", *FAMILIES["text_classifier"](tmp_path), PRIORITISED, *still, "logger=none", "run_dir=run")
    run, state = library.load("run"), torch.load("run/checkpoints/last.ckpt")["callbacks"]["PrioritisedSampling"]
    batch = run.datamodule().splits.train[torch.arange(48)]
    errors = (run.model()(batch.texts) - one_hot(batch.targets)).norm(dim=1)
    torch.testing.assert_close(state["priorities"][batch.texts.numbers].float(), errors, atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("more", ["trainer.accumulate_grad_batches=2", "trainer=ddp trainer.accelerator=cpu"])
def test_a_task_resumes_exactly_beside_the_other_instruments(tmp_path, more):
    together = "callbacks=[default,prioritised,label_noise,input_noise,ensemble,ema]"
    check_contract([*FAMILIES["image_classifier"](tmp_path), together, *more.split()], tmp_path)
    assert logged("alone", "priority/beta")[10] == 1 and logged("alone", "priority/effective_share")[10] < 1


@pytest.mark.slow
def test_a_plain_module_resumes_exactly(tmp_path):
    check_contract([*MOONS, PRIORITISED], tmp_path, [PLAIN])


def test_a_collate_that_sorts_is_refused_and_one_that_does_not_is_taken():
    def sorting(items):
        return default_collate(sorted(items, key=lambda item: float(item[0][0])))

    fit(
        Fitted(mlp()),
        DataLoader(points(), 8, collate_fn=lambda items: default_collate(items)),
        PrioritisedSampling(),
        max_steps=5,
    )
    with pytest.raises(InputError, match="collate_fn reorders"):
        fit(Fitted(mlp()), DataLoader(points(), 8, collate_fn=sorting), PrioritisedSampling(), max_steps=5)


@pytest.mark.slow
def test_a_loss_that_weights_would_reach_only_in_part_is_refused(lehr, tiny):
    module = Fitted(mlp(), lambda scores, labels: cross_entropy(scores, labels) + module.network[0].weight.norm())
    with pytest.raises(InputError, match=r"the loss reaches network\.0\.weight past it"):
        fit(module, points(), PrioritisedSampling(), max_steps=5)
    assert "reaches entities.weight past it" in lehr("train", *tiny, PRIORITISED, code=2).err
    assert "num_workers=0" in lehr("train", *tiny, PRIORITISED, "data.num_workers=1", code=2).err
