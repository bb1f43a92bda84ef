"""`lehr predict RUN input=FILE out=FILE`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from families import FAMILIES
from lehr.tasks.text import answering
from support import read_csv, write_csv, write_text
from tasks.text.published import write_published

TEXTS = ["The cat sees the river, often.", "Nobody", "=A café [SEP] owner", "The cat", "Nobody likes"]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(answering, "_ROWS_AT_ONCE", 2)


@pytest.fixture(params=["bert", "roberta", "modernbert"])
def peer(lehr, request):
    """transformers' model and tokenizer, of which ./run has the weights."""
    from transformers import AutoTokenizer

    model = write_published(request.param)
    data = ["data=text", f"data.path={write_text('t.txt')}", "data.seq_len=16"]
    lehr(
        "train", "model=bert", *data, "model.pretrained=published", "trainer.max_steps=0", "logger=none", "run_dir=run"
    )
    lehr("export", "run", "out=out")
    return model.requires_grad_(False), AutoTokenizer.from_pretrained("out")


@pytest.fixture
def classifier(lehr, tmp_path):
    lehr("train", *FAMILIES["text_classifier"](tmp_path), "trainer.max_steps=3", "logger=none", "run_dir=run")


def test_embeddings_and_likelihoods_equal_a_plain_loop(lehr, peer):
    model, tokenizer = peer
    write_csv("q.csv", [("id", "text"), *enumerate(TEXTS)])
    lehr("predict", "run", "input=q.csv", "out=e.npy")
    lehr("predict", "run", "input=q.csv", "out=p.csv", "ask=likelihood")
    for text, vector, row in zip(TEXTS, np.load("e.npy"), read_csv("p.csv"), strict=True):
        ids = tokenizer(text, return_tensors="pt", split_special_tokens=True)["input_ids"]
        np.testing.assert_allclose(vector, model.base_model(ids)[0][0].mean(0), atol=1e-5)
        total = 0.0
        for at in range(1, ids.shape[1] - 1):
            logits = model(ids.index_fill(1, torch.tensor(at), tokenizer.mask_token_id)).logits
            total += logits[0, at].log_softmax(0)[ids[0, at]].item()
        assert (float(row["log_likelihood"]), int(row["tokens"])) == (pytest.approx(total, 1e-5), ids.shape[1] - 2)


def test_filled_masks_are_the_pipelines(lehr, peer):
    from transformers import pipeline

    lines = ["The [MASK] sees [MASK].", "no mask", "cat " * 70 + "[MASK]", "[MASK] river"]
    Path("q.txt").write_text("\n".join(lines))
    said = lehr("predict", "run", "input=q.txt", "out=f.csv").err
    assert "no answer for 2 of the 4 rows" in said and "q.txt, line 2: the text has no [MASK]" in said
    rows, fill = read_csv("f.csv"), pipeline("fill-mask", model="out", top_k=9)
    assert [row["text"] for row in rows] == [lines[0], *lines] and [row["mask"] for row in rows] == [
        "0",
        "1",
        "",
        "",
        "0",
    ]
    first, last = (fill(line.replace("[MASK]", peer[1].mask_token)) for line in (lines[0], lines[3]))
    best = [next(row for row in each if row["token"] not in peer[1].all_special_ids) for each in (*first, last)]
    assert [float(rows[at]["score"]) for at in (0, 1, 4)] == pytest.approx([row["score"] for row in best], 1e-4)
    assert rows[0]["filled"] == "The {} sees {}.".format(*(row["label"].removeprefix("##") for row in rows[:2]))


def test_rows_keep_their_order_and_cells(lehr, classifier):
    write_csv("q.csv", [("label", "text"), *enumerate([*TEXTS, " ", "cat " * 30])], delimiter=";")
    said = lehr("predict", "run", "input=q.csv", "out=new/a.csv").err
    assert "line 7: the text is empty" in said and "cut to 16 tokens" in said
    rows = read_csv("new/a.csv")
    assert (
        [row["label"] for row in rows] == list("0123456") and rows[5]["new_label"] == "" and rows[2]["text"][:2] == "'="
    )
    for text, row in zip(TEXTS, rows, strict=False):
        (alone,) = lehr("predict", "run", f"text='{text}'", "k=1", "--json").json()
        assert (row["new_label"], float(row["score"])) == (alone["label"], pytest.approx(alone["score"], 1e-5))
    lehr("predict", "run", "input=q.csv", "out=e.npy")
    assert np.isnan(np.load("e.npy")).all(1).tolist() == [False] * 5 + [True, False]


def test_lines_and_json_give_what_a_table_does(lehr, classifier):
    write_csv("q.csv", [("text",), *zip(TEXTS)])
    Path("q.txt").write_text("\r\n".join([TEXTS[0], "", *TEXTS[1:], "", ""]), "utf-16")
    Path("q.jsonl").write_text("".join(json.dumps({"id": 1, "body": text}) + "\n" for text in TEXTS))
    for name in ("csv", "txt", "jsonl"):
        said = lehr("predict", "run", f"input=q.{name}", f"out={name}.npy").err
        assert ("q.txt (1)" in said) == (name == "txt")
        assert np.array_equal(np.load(f"{name}.npy"), np.load("csv.npy")) and len(np.load("csv.npy")) == 5


def test_each_row_of_a_table_has_its_vector(lehr, classifier):
    def vectors(name, *settings):
        said = lehr("predict", "run", f"input={name}", "out=e.npy", *settings).err
        return np.load("e.npy"), said

    texts = ["", "#tag", TEXTS[0], "", TEXTS[1]]
    write_csv("ids.csv", [("id", "text"), *((f"#{at}", text) for at, text in enumerate(texts))])
    write_csv("alone.csv", [("text",), *zip(texts), ("",)])
    write_csv("numbered.csv", [("id", "text"), *enumerate(texts)])
    write_csv("bare.csv", enumerate(texts))
    write_csv("headline.csv", [("headline",), *zip(texts)])
    write_csv("tabs.txt", [("text", "label"), *((text, "a") for text in texts)], delimiter="\t")
    expected, _ = vectors("ids.csv")
    assert np.isnan(expected).all(1).tolist() == [not text for text in texts]
    for name, *settings in [
        ["alone.csv"],
        ["numbered.csv", "field=1"],
        ["bare.csv", "field=1", "header=false"],
        ["headline.csv", "header=true"],
        ["tabs.txt"],
    ]:
        found, said = vectors(name, *settings)
        assert np.array_equal(found, expected, equal_nan=True) and "header=true" not in said, name
    assert "['headline'], is answered too. If it is a header, add header=true" in vectors("headline.csv")[1]


def test_a_late_key_of_json_is_kept(lehr, classifier, monkeypatch):
    monkeypatch.setattr(answering, "_ROWS_AT_ONCE", 500)
    Path("q.jsonl").write_text('{"text": "cat"}\n' * 400 + '{"text": "cat", "note": "late"}')
    lehr("predict", "run", "input=q.jsonl", "out=a.csv")
    assert [row["note"] for row in read_csv("a.csv")] == [""] * 400 + ["late"]
    assert "must be one of text, note" in lehr.refuses("predict", "run", "input=q.jsonl", "field=0")


def test_a_likelihood_needs_tokens_and_trained_positions(lehr):
    data = ["data=text", f"data.path={write_text('t.txt')}", "data.seq_len=16"]
    lehr("train", "model=bert", *data, "model.width=8", "trainer.max_steps=0", "logger=none", "run_dir=run")
    assert "has no tokens" in lehr.refuses("predict", "run", "text='\u200b'", "ask=likelihood")
    for words, is_warned_of in ((3, False), (20, True)):
        said = lehr("predict", "run", f"text={' '.join(['the'] * words)}", "ask=likelihood").err
        assert ("trained on at most 16 tokens" in said) == is_warned_of


def test_bad_questions_leave_the_old_output(lehr, classifier):
    write_csv("q.csv", [("a", "b"), ("x", "y")])
    Path("old.csv").write_text("kept")
    for arguments, message in [
        (["input=q.csv", "out=old.csv"], " field=TEXT"),
        (["input=q.csv", "out=old.csv", "field=c"], "no column named c"),
        (["input=q.csv", "out=q.csv"], "is the input"),
        (["input=q.csv", "out=a.xlsx"], "must end in .csv"),
        (["input=q.csv", "out=old.csv", "ask=embedding"], "must end in .npy"),
        (["input=q.csv", "out=e.npy", "k=2"], "k=2 does nothing"),
        (["input=none.csv"], "no such file"),
        (["input=q.csv", "text=a"], "either text="),
        (["text=a", "field=a"], "field does nothing"),
    ]:
        assert message in lehr.refuses("predict", "run", *arguments)
    assert Path("old.csv").read_text() == "kept"
