"""TransE from the command line."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from lehr.files.locations import data_home
from support import checkpoint, needs_data, record

pytestmark = pytest.mark.slow


def exported(folder):
    names = [Path(folder, f"{kind}.txt").read_text().splitlines() for kind in ("entities", "relations")]
    return *names, np.load(Path(folder, "entities.npy")), np.load(Path(folder, "relations.npy"))


@needs_data("umls")
def test_umls_reaches_its_figure_and_numpy_agrees(lehr):
    lehr("train", "experiment=transe_umls", "logger=none", "run_dir=run")
    lehr("export", "run", "out=vectors")
    assert json.loads(Path("vectors/model.json").read_text()) == {"model": "TransE", "reciprocal": False, "p": 1}
    entities, relations, vectors, shifts = exported("vectors")
    with tarfile.open(data_home() / "umls/umls.tar.gz") as archive:
        texts = {name: archive.extractfile(f"{name}.txt").read().decode() for name in ("train", "valid", "test")}
    splits = {
        name: [
            (entities.index(h), relations.index(r), entities.index(t)) for h, r, t in map(str.split, text.splitlines())
        ]
        for name, text in texts.items()
    }
    facts, ranks = {triple for triples in splits.values() for triple in triples}, []
    for h, r, t in splits["test"]:
        for costs, answer, is_fact in (
            (np.abs(vectors[h] + shifts[r] - vectors).sum(1), t, [(h, r, e) in facts for e in range(135)]),
            (np.abs(vectors + shifts[r] - vectors[t]).sum(1), h, [(e, r, t) in facts for e in range(135)]),
        ):
            rivals = costs[~np.array(is_fact)]
            ranks.append(1 + (rivals < costs[answer]).sum() + (rivals == costs[answer]).sum() / 2)
    ranks, metrics = np.array(ranks), record()["metrics"]
    assert metrics["test/mrr"] >= 0.70
    expected = {"mrr": (1 / ranks).mean(), "mr": ranks.mean(), **{f"hits@{k}": (ranks <= k).mean() for k in (1, 3, 10)}}
    assert {name: metrics[f"test/{name}"] for name in expected} == pytest.approx(expected, abs=1e-3)
    with Path("run/media/by_relation.csv").open() as file:
        rows = list(csv.DictReader(file))
    tail_mrr = sum(float(row["mrr"]) * int(row["count"]) for row in rows if row["side"] == "tail") / 661
    assert tail_mrr == pytest.approx((1 / ranks[::2]).mean(), abs=1e-3)


def test_the_default_run_knows_frances_neighbours(lehr):
    lehr("train", "logger=none", "run_dir=run", "trainer.max_steps=250")
    found = lehr("predict", "run", "head=France", "relation=borders", "k=10", "--json").json()
    neighbours = {"Andorra", "Belgium", "Germany", "Italy", "Luxembourg", "Monaco", "Spain", "Switzerland"}
    assert len(found) == 10 and len(neighbours & {row["label"] for row in found}) >= 6
    assert all(row["known"] == (row["label"] in neighbours) for row in found)
    assert "Did you mean France" in lehr.refuses("predict", "run", "head=frnace", "relation=borders")
    assert "Did you mean borders" in lehr.refuses("predict", "run", "head=France", "relation=border")


@pytest.mark.parametrize("options", ["model.p=1", "model.p=2", "model.reciprocal=true"])
def test_predicted_scores_follow_from_the_exported_vectors(lehr, tiny, options):
    lehr("train", *tiny, options)
    Path("graph.tsv").unlink()  # neither command needs the data
    lehr("export", "run", "out=out")
    entities, relations, vectors, shifts = exported("out")
    forwards = shifts[relations.index("r1")]
    backwards = np.load("out/inverse_relations.npy")[1] if "reciprocal" in options else -forwards
    for side, shift in (("head", forwards), ("tail", backwards)):
        costs = np.linalg.norm(vectors[entities.index("e3")] + shift - vectors, 2 if "p=2" in options else 1, axis=1)
        expected = sorted((cost, name) for cost, name in zip(costs, entities, strict=True) if name != "e3")[:4]
        found = lehr("predict", "run", f"{side}=e3", "relation=r1", "k=4", "--json").json()
        assert [(-row["score"], row["label"]) for row in found] == [(pytest.approx(c, 1e-5), n) for c, n in expected]


def test_predict_and_export_refuse_bad_arguments(lehr, tiny):
    lehr("train", *tiny)
    assert "give two of" in lehr.refuses("predict", "run", "relation=r0")
    assert "k=0" in lehr.refuses("predict", "run", "head=e1", "relation=r0", "k=0")
    assert "Did you mean relation" in lehr.refuses("predict", "run", "head=e1", "relatoin=r0")
    assert "out=" in lehr.refuses("export", "run")
    Path("entities.txt").write_text("mine")
    assert "overwrite=true" in lehr.refuses("export", "run", "out=.")
    assert Path("entities.txt").read_text() == "mine" and not Path("entities.npy").exists()


def test_odd_labels_stay_text(lehr, tiny):
    odd = {"e1\t": "null\t", "e2\t": "007\t", "e3\t": "$\\frac{$ a,b\t", "r0": "=1+1", "r1": "_$x"}
    text = Path("graph.tsv").read_text().replace("\n", "\t\n")
    for old, new in odd.items():
        text = text.replace(old, new)
    Path("graph.tsv").write_text(text.replace("\t\n", "\n"))
    lehr("train", *tiny, "data.test_fraction=0.3")
    for head in ("null", "007", "$\\frac{$ a,b"):
        assert f"({head}, =1+1, ?)" in lehr("predict", "run", f"head={head}", "relation==1+1").out
    assert "\n'=1+1," in Path("run/media/by_relation.csv").read_text()


@pytest.mark.parametrize("sparse", ["false", "true"])
def test_unit_norm_entities_stay_on_the_sphere(lehr, tiny, sparse):
    lehr("train", *tiny, "model.unit_norm=true", "optimizer.lr=0.1", f"model.sparse={sparse}")
    assert checkpoint()["state_dict"]["entities.weight"].norm(dim=1).numpy() == pytest.approx(1, abs=1e-6)


def test_eval_on_other_data_uses_the_runs_vocabulary(lehr, tiny):
    lehr("train", *tiny)
    Path("other.csv").write_text("e20,r2,e5\nstranger,r0,e1\n")
    result = lehr("eval", "run", "data=triples", "data.path=other.csv", "--json")
    assert "Left out 1" in result.err
    ranks = []
    for given, answer in (("head=e20", "e5"), ("tail=e5", "e20")):
        rows = lehr("predict", "run", given, "relation=r2", "k=99", "--json").json()
        ranks.append([row["label"] for row in rows if row["label"] == answer or not row["known"]].index(answer) + 1)
    assert 0 <= result.json()["test/mr"] - sum(ranks) / 2 <= 1  # `predict` leaves the given entity out
