from pathlib import Path

import pytest

from lehr.errors import InputError
from lehr.tasks.graph.data import Benchmark, Geography, Triples
from support import ROOT, needs_data, write_graph, write_rows


def load(path, **options):
    return Triples(Path(path), batch_size=1, **options).load()


def labelled(splits, name):
    graph = splits.info
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in getattr(graph, name).tolist()}


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        pytest.param(name, counts, marks=needs_data(name))
        for name, counts in {
            "umls": (5216, 652, 661, 135, 46, 0),
            "fb15k237": (272115, 17535, 20466, 14541, 237, 28),
            "wn18rr": (86835, 3034, 3134, 40943, 11, 210),
            "codex_s": (32888, 1827, 1828, 2034, 42, 0),
        }.items()
    ],
)
def test_the_benchmarks_have_their_published_sizes(name, counts):
    splits = Benchmark(name, batch_size=1).load()
    others = (splits.counts[key] for key in ("entities", "relations", "test_with_unseen_entities"))
    assert (len(splits.train), len(splits.val), len(splits.test), *others) == counts


def test_the_embedded_graph_is_small_and_real():
    splits = Geography(batch_size=1).load()
    facts = labelled(splits, "train") | labelled(splits, "val") | labelled(splits, "test")
    assert {("France", "borders", "Spain"), ("Japan", "capital", "Tokyo"), ("Namibia", "continent", "Africa")} <= facts
    assert (ROOT / "src/lehr/tasks/graph/geography.tsv").stat().st_size < 300_000


def test_one_file_is_split_so_that_held_out_names_occur_in_training():
    path = write_graph(Path("g.tsv"), entities=100, count=200)
    splits = load(path, val_fraction=0.2, test_fraction=0.2)
    train, val, test = (labelled(splits, name) for name in ("train", "val", "test"))
    assert (len(train), len(val), len(test), len(train | val | test)) == (120, 40, 40, 200)
    assert {name for triple in val | test for name in triple} <= {name for triple in train for name in triple}
    path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    assert load(path, val_fraction=0.2, test_fraction=0.2).fingerprint == splits.fingerprint


def test_labels_are_text_and_overlaps_are_counted():
    names = ["nan", "NA", "null", "007", "7", '"', 'say "hi', "1.0", "#1", "None"]
    Path("train.txt").write_text("".join(f"{name}\tis\t7\n" for name in [*names, "nan"]))
    Path("valid.txt").write_text("NA\tis\t007\n")
    Path("test.txt").write_text("nan\tis\t7\nnew\tis\t7\n")
    splits = load(".")
    assert splits.info.entities == sorted([*names, "new"]) and len(splits.test) == 2
    assert [splits.counts[key] for key in ("duplicates", "held_out_in_train", "test_with_unseen_entities")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("head,relation,tail\n", "has no triples"),
        ("a,r,b\nb,r,c\nc,r\n", "line 3: 2 columns"),
        ("a,r,b\nb,,c\n", "line 2: the relation is empty"),
        ("a,r,b\nc,r,d\n", "too small to split"),
    ],
)
def test_faulty_files_are_refused(text, message):
    Path("g.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load("g.csv")


@pytest.mark.slow
def test_an_unknown_header_or_an_unusual_order_is_asked_about(lehr, tiny):
    rows = [line.split() for line in Path("graph.tsv").read_text().splitlines()]
    write_rows("graph.tsv", [("drug", "gene", "effect"), *((head, tail, relation) for head, relation, tail in rows)])
    assert "data.header=true" in lehr.refuses("train", *tiny)
    assert "data.columns=[0,2,1]" in lehr.refuses("train", *tiny, "data.header=true")
    settled = ["data.header=true", "data.columns=[0,2,1]", "trainer.max_steps=0", "run_dir=settled"]
    assert "24 entities, 3 relations" in (messages := lehr("train", *tiny, *settled).err) and "warning" not in messages


def test_openke_has_the_tail_before_the_relation():
    Path("entity2id.txt").write_text("3\nNew York\t0\nb\t2\nc\t1\n")
    Path("relation2id.txt").write_text("1\nnear\t0\n")
    for name, rows in (("train", "2\n0 1 0\n1 2 0\n"), ("valid", "1\n2 0 0\n"), ("test", "1\n0 2 0\n")):
        Path(f"{name}2id.txt").write_text(rows)
    assert labelled(load("."), "train") == {("New York", "near", "c"), ("c", "near", "b")}
    for rows, message in (("1\n0 7 0\n", "line 2: the id '7' has no name"), ("2\n0 2 0\n", "announces 2 rows")):
        Path("test2id.txt").write_text(rows)
        with pytest.raises(InputError, match=message):
            load(".")


def test_a_label_with_a_line_break_is_exported_on_one_line(lehr, tiny):
    Path("graph.tsv").write_text(Path("graph.tsv").read_text() + 'e1\tr1\t"a\nb"\n')
    lehr("train", *tiny)
    lehr("export", "run", "out=out")
    assert Path("out/entities.txt").read_text().splitlines()[0] == "a\\nb"


def test_a_name_in_two_unicode_forms_gets_a_warning(caplog):
    path = write_graph(Path("g.tsv"))
    path.write_text(path.read_text() + "e1\tr1\tcaf\u00e9\ne2\tr1\tcafe\u0301\n")
    assert load(path).counts["entities"] == 26 and "two Unicode forms" in caplog.text
