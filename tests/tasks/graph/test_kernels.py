"""Each fused kernel against its twin in plain torch."""

import copy
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lehr.core.kernels import plain_kernels
from lehr.core.sparse_optimizers import RowAdagrad, RowAdam
from lehr.tasks.graph import ComplEx, DistMult, Graph, RotatE, TransE, TuckER
from lehr.tasks.graph.distances import all_distances
from lehr.tasks.graph.graph import Facts, KnownAnswers, Questions
from lehr.tasks.graph.ranking import filtered_ranks

NO_FACTS = KnownAnswers(torch.tensor([0]), torch.tensor([0]), torch.tensor([], dtype=torch.int64))
MODELS = {
    "transe": (TransE, {"p": 1}),
    "transe_l2": (TransE, {"p": 2}),
    "distmult": (DistMult, {}),
    "complex": (ComplEx, {}),
    "rotate": (RotatE, {"p": 1}),
    "rotate_l2": (RotatE, {"p": 2}),
    "tucker": (TuckER, {"relation_dim": 3}),
}
LOSSES = ("margin", "self_adversarial", "cross_entropy", "sampled_softmax")
SWITCHES = ("filter_negatives", "shared_negatives", "anchor_negative", "reciprocal", "sparse")


def random_model(name, entities, count, **options):
    triples = torch.stack([torch.randint(size, (count,)) for size in (entities, 2, entities)], dim=1)
    graph = Graph([str(i) for i in range(entities)], ["a", "b"], triples, triples[:1], triples[:1])
    return MODELS[name][0](graph, **MODELS[name][1], **options), triples


def losses_and_gradients(model, triples, path=nullcontext):
    torch.manual_seed(1)
    with path():
        losses = model.losses(triples)
        return losses, [each.to_dense() for each in torch.autograd.grad(3 * losses["loss"], list(model.parameters()))]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("loss", LOSSES)
@given(st.integers(1, 9), st.integers(1, 40), st.integers(1, 20), st.sets(st.sampled_from(SWITCHES)), st.booleans())
def test_the_fused_step_equals_its_twin(name, loss, batch, dim, negatives, switches, has_terms):
    torch.manual_seed(dim)
    options = dict.fromkeys(switches, True) | ({"n3": 0.1, "relation_prediction": 0.5} if has_terms else {})
    options |= {"loss": loss, "margin": 1.5, "temperature": 0.7, "init_range": 0.5}
    model, triples = random_model(name, 17, batch, dim=dim, negatives=negatives, **options)
    fused, plain = losses_and_gradients(model, triples), losses_and_gradients(model.double(), triples, plain_kernels)
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=2e-3, check_dtype=False)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("scale", [1e-3, 30])
def test_the_losses_are_exact_for_tiny_and_for_huge_scores(loss, scale):
    model, triples = random_model("distmult", 50, 20, dim=4, loss=loss, init_range=scale)
    fused, plain = losses_and_gradients(model, triples), losses_and_gradients(model, triples, plain_kernels)
    torch.testing.assert_close(fused, plain, rtol=1e-5, atol=1e-5 * scale**2)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("loss", LOSSES)
def test_nan_in_a_negative_reaches_the_loss(name, loss):
    model, _ = random_model(name, 3, 1, dim=9, loss=loss, shared_negatives=True)
    model.entities.weight.data[2, 0] = torch.nan
    assert model.losses(torch.tensor([[0, 0, 1]]))["loss"].isnan()


@pytest.mark.parametrize("p", [1, 2])
def test_distances_to_all_equal_cdist(p):
    inputs = torch.randn(5, 16, requires_grad=True), torch.randn(9, 16, requires_grad=True)
    found = [function(*inputs, p) for function in (all_distances, torch.cdist)]
    torch.testing.assert_close(*[(each, torch.autograd.grad(each.sin().sum(), inputs)) for each in found])


@pytest.mark.parametrize("name", ["transe", "transe_l2", "rotate", "rotate_l2"])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("path", [nullcontext, plain_kernels])
def test_the_gradient_at_distance_zero_is_zero(name, shared, path):
    model, triples = random_model(name, 5, 4, dim=4, shared_negatives=shared)
    model.entities.weight.data.zero_()
    model.relations.weight.data.fill_("rotate" in name)
    assert not any(gradient.any() for gradient in losses_and_gradients(model, triples, path)[1])


@pytest.mark.parametrize("name", ["transe", "rotate", "complex"])
def test_the_kernels_do_not_depend_on_the_thread_count(name):
    model, triples = random_model(name, 40, 300, dim=20, n3=0.1, filter_negatives=True)
    one = losses_and_gradients(model, triples)[1][0], model.tally(triples)
    torch.set_num_threads(2)
    two = losses_and_gradients(model, triples)[1][0], model.tally(triples)
    torch.set_num_threads(1)
    torch.testing.assert_close(one, two, rtol=0, atol=0)


@given(st.integers(1, 300), st.integers(1, 4), st.booleans())
def test_membership_equals_a_set_also_at_a_hub(count, width, is_shared):
    triples = torch.stack([torch.randint(size, (count,)) for size in (2, 1, 60)], dim=1)
    questions, facts = Questions.of(triples, torch.zeros(count, dtype=torch.bool)), set(map(tuple, triples.tolist()))
    candidates = torch.randint(60, (width,) if is_shared else (count, width))
    rows = zip(triples.tolist(), candidates.expand(count, -1).tolist(), strict=True)
    expected = [[(head, 0, entity) in facts for entity in row] for (head, _, _), row in rows]
    for path in (nullcontext, plain_kernels):
        with path():
            assert Facts(triples, 60, 1).contains(questions, candidates).tolist() == expected


@pytest.mark.parametrize(("ours", "theirs"), [(RowAdagrad, torch.optim.Adagrad), (RowAdam, torch.optim.SparseAdam)])
def test_a_sparse_step_and_its_state_are_torchs(ours, theirs):
    first = torch.nn.Embedding(9, 21, sparse=True)
    tables = first, copy.deepcopy(first)
    optimizers = [kind(list(table.parameters()), lr=0.1) for kind, table in zip((ours, theirs), tables, strict=True)]
    for ids in ([1, 4, 7], [4, 4, 0], [8, 1]):
        for table, optimizer in zip(tables, optimizers, strict=True):
            optimizer.zero_grad()
            optimizer.step(lambda table=table, ids=ids: table(torch.tensor(ids)).sin().sum().backward())
    torch.testing.assert_close(*(table.weight for table in tables))
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers))


def test_a_model_that_scores_everything_alike_ranks_in_the_middle():
    assert filtered_ranks(torch.zeros(1, 101), torch.tensor([7]), NO_FACTS).item() == 51


def ranks_of(model, triples):
    questions = Questions.both_sides(triples)
    known = Facts(triples, model.entity_count, 2).answering(questions)
    return model.ranks(model.queries(questions), questions.answers, known).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@given(st.integers(2, 80), st.integers(1, 60), st.integers(1, 5))
@torch.no_grad()
def test_both_rankers_equal_a_loop_even_with_many_ties(name, entities, count, dim):
    model, triples = random_model(name, entities, count, dim=dim)
    for weight in model.parameters():
        weight.random_(-2, 3)
    if "rotate" in name:  # real numbers and half turns, so that no score is rounded before the last root
        model.relations.weight.random_(2).sub_(0.5)
        model.relations.weight[:, 1::2] = model.entities.weight[:, 1::2] = 0
    facts, expected = set(map(tuple, triples.tolist())), []
    for end in (2, 0):
        for triple in triples.tolist():
            others = [(*triple[:end], entity, *triple[end + 1 :]) for entity in range(entities)]
            scores = model(torch.tensor(others)).round(decimals=4).tolist()
            rivals = [score for score, other in zip(scores, others, strict=True) if other not in facts]
            own = scores[triple[end]]
            expected.append(1 + sum(score > own for score in rivals) + sum(score == own for score in rivals) / 2)
    assert ranks_of(model, triples) == expected
    with plain_kernels():
        assert ranks_of(model, triples) == expected


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_equal_vectors_tie_exactly_and_nan_ranks_last(name):
    model, triples = random_model(name, 101, 1, dim=77)
    model.entities.weight[:] = torch.randn(model.entities.embedding_dim)
    assert ranks_of(model, triples) == [51, 51]
    model.entities.weight[:] = torch.nan
    assert ranks_of(model, triples) == [101, 101]
    with plain_kernels():
        assert ranks_of(model, triples) == [101, 101]
