"""Each scoring function against PyKEEN's, and against NumPy on the exported files."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import lehr as library
from families import FAMILIES
from lehr.errors import InputError
from lehr.tasks.graph import ComplEx, DistMult, Graph, LinkPredictor, RotatE, TransE, TuckER
from lehr.tasks.graph.graph import Questions
from support import record

TRIPLES = torch.cartesian_prod(torch.arange(5), torch.arange(3), torch.arange(5))
GRAPH = Graph(list("abcde"), list("rst"), TRIPLES, TRIPLES[:1], TRIPLES[:1])
MODELS = [
    (TransE, {"p": 1}),
    (TransE, {"p": 2}),
    (DistMult, {}),
    (ComplEx, {}),
    (RotatE, {"p": 1}),
    (RotatE, {"p": 2}),
    (TuckER, {"relation_dim": 4}),
]


@pytest.fixture
def interactions(monkeypatch, tmp_path):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))  # importing PyKEEN makes folders there
    return pytest.importorskip("pykeen.nn.modules")


@pytest.mark.parametrize(("cls", "options"), [each for each in MODELS if each != (RotatE, {"p": 1})])
@torch.no_grad()
def test_scores_equal_pykeens_on_the_same_weights(interactions, cls, options):
    model = cls(GRAPH, dim=7, **options)
    model.export(Path())
    entities, relations = (torch.from_numpy(np.load(f"{name}.npy")) for name in ("entities", "relations"))
    if cls is TuckER:
        peer = interactions.TuckERInteraction(7, 4, apply_batch_normalization=False).eval()
        peer.core_tensor[:] = torch.from_numpy(np.load("core.npy")).transpose(0, 1)
    else:
        peer = getattr(interactions, f"{cls.__name__}Interaction")(**options)
    expected = peer(entities[TRIPLES[:, 0]], relations[TRIPLES[:, 1]], entities[TRIPLES[:, 2]])
    torch.testing.assert_close(model(TRIPLES), expected)


@pytest.mark.parametrize(("cls", "options"), MODELS)
def test_a_triple_has_one_score_whichever_part_is_asked_for(cls, options):
    model = cls(GRAPH, dim=7, **options)
    expected, table, rows = model(TRIPLES), model.entities.weight, torch.arange(len(TRIPLES))
    heads = model.score_all(model.queries(Questions.of(TRIPLES, rows >= 0)), table)[rows, TRIPLES[:, 0]]
    torch.testing.assert_close(heads, expected, rtol=1e-4, atol=1e-4)
    for method in (cls.score_relations, LinkPredictor.score_relations):
        scores = method(model, table[TRIPLES[:, 0]], model.all_relations(), table[TRIPLES[:, 2]])
        torch.testing.assert_close(scores[rows, TRIPLES[:, 1]], expected, rtol=1e-4, atol=1e-4)


def numpy_scores(folder, file="relations"):
    """(heads, relations, tails), by the manual's formulas."""
    settings = json.loads(Path(folder, "model.json").read_text())
    e, r = np.load(f"{folder}/entities.npy"), np.load(f"{folder}/{file}.npy")
    if settings["model"] == "TuckER":
        return np.einsum("jik,hi,rj,tk->hrt", np.load(f"{folder}/core.npy"), e, r, e, optimize=True)
    if settings["model"] in ("DistMult", "ComplEx"):
        return np.einsum("hi,ri,ti->hrt", e, r, e.conj()).real
    moved = e[:, None] + r if settings["model"] == "TransE" else e[:, None] * r
    return -np.linalg.norm(moved[:, :, None] - e, settings["p"], axis=3)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["transe", "complex", "distmult", "rotate", "rotate model.p=1", "tucker"])
@pytest.mark.parametrize("reciprocal", [False, True])
def test_mrr_follows_from_the_exported_files(lehr, tmp_path, case, reciprocal):
    family, *options = case.split()
    options += [f"model.reciprocal={reciprocal}", f"model.sparse={reciprocal}", "model.relation_prediction=0.1"]
    options += ["data.test_fraction=0.2", "trainer.max_steps=60", "optimizer.lr=0.1", "logger=none", "run_dir=run"]
    lehr("train", *FAMILIES[family](tmp_path), *options)
    lehr("export", "run", "out=out")
    entities, relations = (Path(f"out/{name}.txt").read_text().splitlines() for name in ("entities", "relations"))
    tails = numpy_scores("out")
    heads = numpy_scores("out", "inverse_relations").transpose(2, 1, 0) if reciprocal else tails
    is_fact, ranks = np.zeros(tails.shape, bool), []
    for head, relation, tail in map(str.split, Path("graph.tsv").read_text().splitlines()):
        is_fact[entities.index(head), relations.index(relation), entities.index(tail)] = True
    for h, r, t in library.load("run").model().graph.test.tolist():
        ranks.append(1 + (tails[h, r][~is_fact[h, r]] > tails[h, r, t]).sum())
        ranks.append(1 + (heads[:, r, t][~is_fact[:, r, t]] > heads[h, r, t]).sum())
    assert record()["metrics"]["test/mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-6)


def test_a_subclass_with_its_own_scores_is_not_given_the_fused_ones():
    class Reversed(TransE):
        def score_all(self, queries, entities):
            return torch.cdist(queries, entities, 1)

    usual, model = TransE(GRAPH, dim=4), Reversed(GRAPH, dim=4)
    model.load_state_dict(usual.state_dict())
    torch.testing.assert_close(model(TRIPLES), -usual(TRIPLES))
    losses = [each.losses(torch.manual_seed(0) and TRIPLES)["loss"] for each in (usual, model)]
    assert losses[0] != losses[1]


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("methods", [["score_all"], ["score_all", "score"]])
def test_a_subclass_may_build_on_the_scores_of_its_parent(p, methods):
    def doubled(name):
        return lambda self, *arguments: 2 * getattr(TransE, name)(self, *arguments)

    usual, model = (
        cls(GRAPH, dim=4, p=p) for cls in (TransE, type("Own", (TransE,), {m: doubled(m) for m in methods}))
    )
    model.load_state_dict(usual.state_dict())
    torch.testing.assert_close(model(TRIPLES), 2 * usual(TRIPLES))
    assert model.losses(TRIPLES)["loss"].isfinite()


def test_a_subclasss_own_query_and_bias_count_in_every_question():
    class Biased(TransE):
        def query(self, anchors, relations, backwards):
            return super().query(2 * anchors, relations, backwards)

        def score(self, queries, table, candidates):
            return super().score(queries, table, candidates) + 10 * candidates

    model = Biased(GRAPH, dim=4).requires_grad_(False)
    (head, *_, tail), shift = model.entities.weight, model.relations.weight[1]
    expected = pytest.approx(40 - float((2 * head + shift - tail).norm(1)))
    assert model.score_triple("a", "s", "e") == expected
    assert {row[0]: row[1] for row in model.predict_relation("a", "e").rows}["s"] == expected


def test_a_model_with_no_measure_and_no_scores_is_told_so():
    with pytest.raises(InputError, match="neither a `measure` nor its own `score_all`"):
        type("Own", (LinkPredictor,), {"query": DistMult.query})(GRAPH)(TRIPLES)


@pytest.mark.slow
def test_a_margin_that_the_loss_has_no_use_for_is_named(lehr, tiny):
    assert "model.margin does nothing" in lehr("train", *tiny, "model.loss=cross_entropy", "model.margin=2").err


def test_only_a_model_that_has_a_relation_size_takes_one(lehr, tiny):
    assert "the size of an entity" in lehr.refuses("train", *tiny, "model.relation_dim=3")
