import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lehr.core.kernels import plain_kernels
from lehr.tasks.graph import Graph, TransE
from lehr.tasks.graph.distances import all_distances, distances, plain_distances
from lehr.tasks.graph.graph import Facts, KnownAnswers, Questions
from lehr.tasks.graph.ranking import filtered_ranks

NO_FACTS = KnownAnswers(torch.tensor([0]), torch.tensor([0]), torch.tensor([], dtype=torch.int64))
norms = st.sampled_from([1, 2])


def with_gradients(function, queries, table, *arguments):
    queries, table = queries.clone().requires_grad_(), table.clone().requires_grad_()
    result = function(queries, table, *arguments)
    (result * torch.arange(result.numel()).sin().relu().view_as(result)).sum().backward()
    return result, queries.grad, table.grad


@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 6), norms)
def test_the_fused_distances_and_gradients_equal_their_twin(batch, dim, width, p):
    inputs = torch.randn(batch, dim), torch.randn(7, dim), torch.randint(7, (batch, width)), p
    torch.testing.assert_close(with_gradients(distances, *inputs), with_gradients(plain_distances, *inputs))


@pytest.mark.parametrize("p", [1, 2])
def test_distances_to_all_equal_cdist(p):
    inputs = torch.randn(5, 16), torch.randn(9, 16), p
    torch.testing.assert_close(with_gradients(all_distances, *inputs), with_gradients(torch.cdist, *inputs))


@pytest.mark.parametrize("p", [1, 2])
def test_the_gradient_at_distance_zero_is_finite(p):
    for function, rest in (
        (distances, [torch.tensor([[0, 1]])]),
        (plain_distances, [torch.tensor([[0, 1]])]),
        (all_distances, []),
    ):
        _, for_queries, for_table = with_gradients(function, torch.ones(1, 4), torch.ones(2, 4), *rest, p)
        assert not for_queries.any() and not for_table.any()


def test_the_kernels_do_not_depend_on_the_thread_count():
    inputs = torch.randn(300, 50), torch.randn(40, 50), torch.randint(40, (300, 9)), 1
    one = with_gradients(distances, *inputs)
    torch.set_num_threads(2)
    two = with_gradients(distances, *inputs)
    torch.set_num_threads(1)
    torch.testing.assert_close(one, two, rtol=0, atol=0)


def test_a_model_that_scores_everything_alike_ranks_in_the_middle():
    assert filtered_ranks(torch.zeros(1, 101), torch.tensor([7]), NO_FACTS).item() == 51


def ranks_of(model, triples):
    questions = Questions.both_sides(triples)
    queries = model._queries(model.entities(questions.anchors), questions)
    return model.ranks(queries, questions.answers, Facts(triples, model.entity_count, 2).answering(questions)).tolist()


def random_model(entities, count, **options):
    triples = torch.stack([torch.randint(size, (count,)) for size in (entities, 2, entities)], dim=1)
    graph = Graph([str(i) for i in range(entities)], ["a", "b"], triples, triples[:1], triples[:1])
    return TransE(graph, **options).requires_grad_(False), triples


@given(st.integers(2, 80), st.integers(1, 300), st.integers(1, 5), norms)
@torch.no_grad()
def test_both_rankers_equal_a_loop_even_with_many_ties(entities, count, dim, p):
    model, triples = random_model(entities, count, dim=dim, p=p)
    for weight in model.parameters():
        weight.random_(-2, 3)
    vectors, shifts, facts = model.entities.weight, model.relations.weight, set(map(tuple, triples.tolist()))
    expected = []
    for end in (2, 0):
        for triple in triples.tolist():
            head, relation, tail = triple
            moved = vectors[head] + shifts[relation] - vectors if end else vectors + shifts[relation] - vectors[tail]
            costs = moved.abs().pow(p).sum(1).tolist()
            rivals = [c for e, c in enumerate(costs) if (*triple[:end], e, *triple[end + 1 :]) not in facts]
            own = costs[triple[end]]
            expected.append(1 + sum(cost < own for cost in rivals) + sum(cost == own for cost in rivals) / 2)
    assert ranks_of(model, triples) == expected
    with plain_kernels():
        assert ranks_of(model, triples) == expected


@pytest.mark.parametrize("p", [1, 2])
@torch.no_grad()
def test_equal_vectors_tie_exactly_and_nan_ranks_last(p):
    model, triples = random_model(101, 1, dim=77, p=p)
    model.entities.weight[:] = torch.randn(77)
    assert ranks_of(model, triples) == [51, 51]
    model.entities.weight[:] = torch.nan
    assert ranks_of(model, triples) == [101, 101]
    with plain_kernels():
        assert ranks_of(model, triples) == [101, 101]
