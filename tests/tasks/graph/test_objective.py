"""Negative sampling and the losses."""

import math
from contextlib import nullcontext

import pytest
import torch

from lehr.core.kernels import plain_kernels
from lehr.tasks.graph import ComplEx, DistMult, Graph, RotatE, TransE, losses, mining, negatives
from lehr.tasks.graph.graph import Questions

POSITIVE, NEGATIVE = torch.tensor([-1.0]), torch.tensor([[-2.0, -5.0]])
BOTH = torch.tensor([[True, True]])
FAN_OUT = torch.tensor([[0, 0, tail] for tail in (1, 2, 3)])


def log_sigmoid(x):
    return -math.log1p(math.exp(-x))


def graph_of(triples, entities):
    return Graph([str(i) for i in range(entities)], ["r"], triples, triples[:1], triples[:1])


def model_of(triples, entities=5, **options):
    return TransE(graph_of(triples, entities), dim=4, **options)


def test_a_negative_is_uniform_over_all_but_the_answer():
    drawn = negatives.other_entities(torch.arange(4), 30_000, entity_count=4)
    shares = torch.stack([row.bincount(minlength=4) for row in drawn]) / 30_000
    assert not shares.diag().any()
    torch.testing.assert_close(shares, (1 - torch.eye(4)) / 3, atol=0.012, rtol=0)


@pytest.mark.parametrize(("choice", "share"), [("uniform", 1 / 2), ("bernoulli", 3 / (3 + 1))])
def test_the_side_is_chosen_for_each_triple(choice, share):
    model, sides = model_of(FAN_OUT, side_choice=choice), []
    query = model.query
    model.query = lambda *arguments: (sides.append(arguments[2]), query(*arguments))[1]
    model.losses(FAN_OUT.repeat(5000, 1))
    assert sides[0].float().mean() == pytest.approx(share, abs=0.015)


def test_losses_equal_their_formulas():
    assert losses.margin_ranking(POSITIVE, NEGATIVE, BOTH, margin=3) == pytest.approx((2 + 0) / 2)
    weight = math.exp(-1) / (math.exp(-1) + math.exp(-2.5))
    expected = -(log_sigmoid(2) + weight * log_sigmoid(-1) + (1 - weight) * log_sigmoid(2)) / 2
    assert losses.self_adversarial(POSITIVE, NEGATIVE, BOTH, margin=3, temperature=2) == pytest.approx(expected)
    expected = -math.log(math.exp(-0.5) / (math.exp(-0.5) + math.exp(-1) + math.exp(-2.5)))
    assert losses.cross_entropy(POSITIVE, NEGATIVE, BOTH, temperature=2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "settings"), [(losses.margin_ranking, [9]), (losses.self_adversarial, [3, 1]), (losses.cross_entropy, [1])]
)
def test_an_unusable_negative_counts_for_nothing(loss, settings):
    masked = loss(POSITIVE, NEGATIVE, torch.tensor([[False, True]]), *settings)
    assert masked == pytest.approx(loss(POSITIVE, NEGATIVE[:, 1:], BOTH[:, 1:], *settings))
    assert loss(POSITIVE, NEGATIVE, torch.tensor([[False, False]]), *settings).isfinite()


@pytest.mark.parametrize("shared", [False, True])
def test_filtering_ignores_known_triples(shared):
    complete = torch.cartesian_prod(torch.arange(3), torch.arange(1), torch.arange(3))
    options = {"loss": "cross_entropy", "shared_negatives": shared}
    assert model_of(complete, 3, **options, filter_negatives=True).losses(complete)["loss"] == 0
    assert model_of(complete, 3, **options).losses(complete)["loss"] > 0


@pytest.mark.parametrize("p", [1, 2])
def test_sharing_all_entities_is_the_full_softmax(p):
    loop = torch.tensor([[2, 0, 2]])
    model = model_of(loop, p=p, loss="cross_entropy", shared_negatives=True, negatives=5, reciprocal=True)
    model.relations.weight.data[1] = model.relations.weight.data[0]
    scores = -(model.entities.weight[2] + model.relations.weight[0] - model.entities.weight).norm(p, dim=1)
    torch.testing.assert_close(model.losses(loop)["loss"], -scores.log_softmax(0)[2])


@pytest.mark.parametrize("shared", [False, True])
def test_sparse_gradients_equal_dense_ones(shared):
    gradients = []
    for sparse in (False, True):
        torch.manual_seed(0)
        model = model_of(FAN_OUT, 50, sparse=sparse, shared_negatives=shared, negatives=3)
        model.losses(FAN_OUT)["loss"].backward()
        assert model.entities.weight.grad.is_sparse == sparse
        gradients.append([weight.grad.to_dense() for weight in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("shared", [False, True])
def test_the_anchor_is_one_more_negative(shared):
    pair = torch.tensor([[0, 0, 1]])
    model = model_of(pair, 2, loss="cross_entropy", negatives=2, shared_negatives=shared, anchor_negative=True)
    (head, tail), shift = model.entities.weight, model.relations.weight[0]
    odds = ((head + shift - tail).norm(1) - shift.norm(1)).exp()  # of the anchor, which is also the only other entity
    torch.testing.assert_close(model.losses(pair)["loss"], (1 + (2 if shared else 3) * odds).log())


@pytest.mark.parametrize("shared", [False, True])
def test_the_whole_tuned_path_gives_the_plain_paths_gradients(shared):
    model, gradients = model_of(FAN_OUT, shared_negatives=shared, negatives=3), []
    for path in (nullcontext, plain_kernels):
        torch.manual_seed(0)
        with path():
            gradients.append(torch.autograd.grad(model.losses(FAN_OUT)["loss"], list(model.parameters())))
    torch.testing.assert_close(*gradients)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("anchor", [False, True])
def test_the_sampled_sum_is_an_unbiased_estimate_of_the_whole(shared, anchor):
    values, questions = torch.rand(12), Questions.of(torch.tensor([[2, 0, 7]]), torch.tensor([False]))
    sampler, sums = negatives.Sampler(12, 5, shared, anchor, estimates_all=True), []
    for drawn in (sampler.draw(questions) for _ in range(3000)):
        sums.append(values[torch.cat([drawn.own[0], drawn.shared])] @ (drawn.log_weights[0].exp() * drawn.usable[0]))
    assert torch.stack(sums).mean() == pytest.approx(values.sum().item(), rel=0.02)


def test_the_sampled_softmax_nears_the_full_one_where_cross_entropy_does_not():
    loop, found = torch.tensor([[2, 0, 2]] * 200), {}
    for loss in ("sampled_softmax", "cross_entropy"):
        torch.manual_seed(0)
        model = DistMult(graph_of(loop, 2000), dim=4, init_range=1, loss=loss, negatives=100, temperature=0.5)
        found[loss] = model.losses(loop)["loss"].item()
    scores = model.entities.weight @ (model.entities.weight[2] * model.relations.weight[0])
    assert found["sampled_softmax"] == pytest.approx(-(2 * scores).log_softmax(0)[2].item(), abs=0.02)
    assert found["cross_entropy"] == pytest.approx(found["sampled_softmax"] - math.log(20), abs=0.05)


@pytest.mark.parametrize("cls", [DistMult, ComplEx])
def test_n3_and_relation_prediction_equal_their_formulas(cls):
    triples = torch.tensor([[0, 1, 3], [2, 0, 4]] * 8)
    model = cls(Graph(list("abcde"), list("rst"), *[triples] * 3), dim=4, n3=0.3, relation_prediction=2)
    model.requires_grad_(False)
    found, (heads, relations, tails) = {name: float(each) for name, each in model.losses(triples).items()}, triples.T
    vectors = torch.cat([model.entities(heads), model.relations(relations), model.entities(tails)])
    sizes = vectors.view(-1, 2).norm(dim=1) if cls is ComplEx else vectors.abs()
    assert found["n3"] == pytest.approx(sizes.pow(3).sum().item() / 16, rel=1e-5)
    scores = torch.stack([model(torch.stack([heads, torch.full_like(heads, r), tails], 1)) for r in range(3)], 1)
    assert found["relation_loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(scores, relations).item(), rel=1e-5
    )
    assert found["loss"] == pytest.approx(found["entity_loss"] + 0.3 * found["n3"] + 2 * found["relation_loss"])


@pytest.mark.parametrize("path", [nullcontext, plain_kernels])
@pytest.mark.parametrize("cls", [ComplEx, RotatE])
def test_hard_negatives_keep_the_loss_and_on_average_the_gradient(path, cls):
    found, batch = [], FAN_OUT.repeat(300, 1)
    options = {"loss": "sampled_softmax", "shared_negatives": True, "negatives": 150, "filter_negatives": True}
    for hard in (None, 16):
        torch.manual_seed(0)
        model = cls(graph_of(FAN_OUT, 200), dim=3, init_range=1, temperature=0.5, hard_negatives=hard, **options)
        with path():
            loss = model.losses(batch)["loss"]
        found.append((loss, *torch.autograd.grad(loss, model.entities.weight)))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert 0 < (found[0][1] - found[1][1]).norm() < 0.02 * found[0][1].norm()


def test_resampling_equals_its_twin_and_draws_nothing_from_an_empty_row():
    scores, usable, found = 3 * torch.randn(6, 150), torch.rand(6, 150) < 0.7, []
    usable[0] = False
    for path in (nullcontext, plain_kernels):
        torch.manual_seed(0)
        with path():
            places, log_chances = mining.resample(scores, usable, 9, temperature=2)
        assert not log_chances[0].isfinite().any() and usable.gather(1, places)[1:].all()
        found.append((places[1:], log_chances[1:]))
    torch.testing.assert_close(*found)


@pytest.mark.slow
def test_hard_negatives_are_refused_with_a_loss_that_cannot_weigh_them(lehr, tiny):
    assert "needs model.loss=sampled_softmax" in lehr.refuses("train", *tiny, "model.hard_negatives=2")
