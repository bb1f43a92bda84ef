"""`lehr predict` on a graph: single questions, and files of them."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lehr as library
from lehr.cli import main
from lehr.errors import InputError
from lehr.tasks.graph import question_files
from support import write


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world") / "run"
    options = ["model.dim=16", "model.relation_prediction=0.2", "trainer.max_steps=150", "logger=none"]
    assert main(["train", "model=complex", *options, f"run_dir={folder}"]) == 0
    return folder


@pytest.fixture(scope="module")
def model(run):
    return library.load(run).model()


def rows_of(path, **dialect):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **dialect))


@pytest.mark.slow
def test_a_triple_scores_as_it_does_among_tails_and_among_relations(lehr, run, model):
    (row,) = lehr("predict", run, "head=France", "relation=capital", "tail=Paris", "--json").json()
    assert row == {"score": model.score_triple("France", "capital", "Paris"), "known": True}
    tails = lehr("predict", run, "head=France", "relation=capital", "--json").json()
    assert len(tails) == 10 and tails[0] == pytest.approx(row | {"label": "Paris"})
    relations = lehr("predict", run, "head=France", "tail=Paris", "k=2", "--json").json()
    assert relations == model.predict_relation("France", "Paris", 2).records()
    assert relations[0] == pytest.approx(row | {"label": "capital"}) and not relations[1]["known"]


@pytest.mark.slow
def test_neighbours_are_the_nearest_by_cosine_or_by_the_models_distance(lehr, tiny, run, model):
    vectors = model.entities.weight.detach().numpy()
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = dict(zip(model.graph.entities, vectors @ vectors[model.graph.entities.index("Spain")], strict=True))
    expected = sorted(cosines.items(), key=lambda pair: -pair[1])[1:4]
    assert model.nearest("Spain", 3).rows == [(name, pytest.approx(cosine, abs=1e-5)) for name, cosine in expected]
    assert "Near Spain" in lehr("predict", run, "near=Spain").out
    lehr("train", *tiny)
    transe, found = library.load("run").model(), lehr("predict", "run", "near=e0", "k=99", "--json").json()
    distances = (transe.entities.weight - transe.entities.weight[0]).abs().sum(1).sort().values[1:]
    assert [-row["score"] for row in found] == pytest.approx(distances.tolist())


def test_a_file_keeps_its_order_and_columns_and_an_unknown_name_spoils_only_its_row(lehr, run, model, monkeypatch):
    monkeypatch.setattr(question_files, "_ROWS_AT_ONCE", 2)
    lines = ["7,Spain,borders,France,=1+1", "3,Frnace,borders,Spain,", "5,Peru,,Lima,", '1,Peru,capital,Lima,"a,b"']
    write("in.csv", "\n".join(["id,Subject,predicate,object,score", *lines, lines[0]]))
    result = lehr("predict", run, "input=in.csv", "out=new/out.csv", "--json")
    assert result.json() == [{"file": str(Path("new/out.csv").absolute()), "rows": 5, "unknown": 2}]
    assert "line 3: the graph has no entity 'Frnace'. Did you mean France?" in result.err
    rows = rows_of("new/out.csv")
    assert [(row["id"], row["score"]) for row in rows[::3]] == [("7", "'=1+1"), ("1", "a,b")]
    spain, peru = model.score_triple("Spain", "borders", "France"), model.score_triple("Peru", "capital", "Lima")
    found = [float(row["new_score"]) if row["new_score"] else None for row in rows]
    assert found == pytest.approx([spain, None, None, peru, spain])


@pytest.mark.parametrize("name", ["plain.txt", "excel.csv", "wide.tsv", "packed.tsv.gz", "sheet.xlsx", "table.parquet"])
def test_a_file_as_users_save_it_gives_the_same_scores(run, model, name):
    triples = [("United States", "borders", "Canada"), ("Brazil", "capital", "Brasília")]
    text, frame = "".join("\t".join(row) + "\r\n" for row in triples), pd.DataFrame(triples, columns=list("hrt"))
    {
        "plain.txt": lambda: Path(name).write_bytes(f"# mine\n\n{text}".encode()),
        "excel.csv": lambda: frame.to_csv(name, sep=";", encoding="utf-8-sig"),
        "wide.tsv": lambda: Path(name).write_bytes(text.encode("utf-16")),
        "packed.tsv.gz": lambda: Path(name).write_bytes(gzip.compress(text.encode())),
        "sheet.xlsx": lambda: frame.to_excel(name, index=False),
        "table.parquet": lambda: frame.to_parquet(name),
    }[name]()
    model.predict(input=name, out="out.tsv")
    found = [float(row["score"]) for row in rows_of("out.tsv", delimiter="\t")]
    assert found == pytest.approx([model.score_triple(*triple) for triple in triples])


@pytest.mark.parametrize(
    ("text", "ask", "single"),
    [
        ("relation,head\nborders,Spain\nborders,Atlantis\nborders,Spain", [], {"head": "Spain", "relation": "borders"}),
        ("currency,Euro\nx,Euro\ncurrency,Euro", ["ask=head"], {"tail": "Euro", "relation": "currency"}),
        ("head,tail\nPeru,Lima\nPeru,x\nPeru,Lima", [], {"head": "Peru", "tail": "Lima"}),
        ("h,r,t\nPeru,?,Lima\nx,?,Lima\nPeru,?,Lima", ["ask=relation"], {"head": "Peru", "tail": "Lima"}),
        ("United States\nNew Atlantis\nUnited States", ["ask=near"], {"near": "United States"}),
        ("id,h,t\n1,Peru,Lima\n2,x,y\n3,Peru,Lima", ["columns=[h,t]"], {"head": "Peru", "tail": "Lima"}),
        ("entity\nPeru\nx\nPeru", [], {"near": "Peru"}),
    ],
)
def test_each_question_can_be_asked_for_a_file(lehr, run, model, text, ask, single):
    write("in.csv", text)
    expected = model.predict(**single, k=3).table
    rows = lehr("predict", run, "input=in.csv", "k=3", *ask, "--json").json()
    found = [{name: row[name] for name in expected.columns} for row in rows]
    answers = [pytest.approx(row, abs=1e-5) for row in expected.records()]
    assert found == [*answers, dict.fromkeys(expected.columns), *answers]


@pytest.mark.slow
def test_what_cannot_be_answered_is_refused_and_nothing_is_lost(lehr, run, model):
    write("pairs.csv", "Peru,Lima\nSpain,Madrid\n")
    write("ragged.csv", "Peru,capital,Lima\n" * 5000 + "Peru,capital\n")
    write("wide.csv", "a,b,c,d\ne,f,g,h\n")
    write("noted.csv", "id,head,relation\n1,Peru,capital\n")
    write("out.csv", "mine")
    for arguments, message in {
        "input=pairs.csv": "ask=relation: a row gives a head and a tail",
        "input=ragged.csv out=out.csv": "line 5001: 2 columns",
        "input=noted.csv": "ask=tail: a row gives a head and a relation",
        "input=wide.csv": " columns=[HEAD,RELATION,TAIL]",
        "input=ragged.csv k=3": "k=3 does nothing",
        "input=ragged.csv out=ragged.csv": "is the input",
        "input=ragged.csv out=out.xlsx": "must end in .csv",
        "input=absent.csv": "no such file",
        "input=pairs.csv head=Peru": "give two of",
        "near=Peru head=Peru": "give two of",
        "near=Peru out=out.csv": "out= goes with input=",
        "near=Pery": "Did you mean Peru",
    }.items():
        assert message in lehr.refuses("predict", run, *arguments.split())
    assert Path("out.csv").read_text() == "mine" and not list(Path().glob(".*"))
    write("list.txt", "country\nPeru\n")
    assert "If line 1 is a header, add header=true" in lehr("predict", run, "input=list.txt").err
    with pytest.raises(InputError, match="1 or more"):
        model.nearest("Peru", 0)
    with pytest.raises(InputError, match="no such relation"):
        model.score_triple("Peru", "capitol", "Lima")
