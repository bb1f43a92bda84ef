from pathlib import Path

import numpy as np
import pytest
import torch

import lehr as library
from lehr.tasks.text.texts import Tokens, for_whole_texts
from support import labelled_rows, read_csv, record, write_csv
from tasks.text.published import NATIVE, OTHERS, write_published

COMMON = ["model=text_classifier", "data=labelled_text", "data.path=l.csv", "data.seq_len=48", "logger=none"]
COMMON += ["run_dir=run", "schedule@schedules.lr=constant"]
SMALL = [*COMMON, "model.width=16", "model.layers=1", "optimizer.lr=0.003"]
TEXTS = ["The cat sees [SEP] the café.", "Nobody", "A café owner likes the river. " * 9]


def write_targets(kind, pairs=False, count=60):
    """The label, the labels and the number all follow from the words."""
    targets = {
        "single": lambda text, label: label,
        "multiple": lambda text, label: str([word for word in ("cat", "river", "likes") if word in text]),
        "number": lambda text, label: 100.5 + 20 * ("river" in text) + 10 * (label == "fond"),
    }[kind]
    rows = [(text, text.split(" ", 1)[1], targets(text, label)) for text, label in labelled_rows(count)]
    write_csv("l.csv", [("text", "other", "label"), *rows])
    return ["data.second_field=other"] * pairs


def assert_the_pipeline_agrees(lehr, kind, pairs):
    from transformers import pipeline

    lehr("export", "run", "out=out")
    peer, task = pipeline("text-classification", model="out", top_k=None, truncation=True), library.load("run")
    for text in TEXTS:
        ours = task.predict(text=text, **{"second": "the river"} if pairs else {})
        theirs = peer([{"text": text, "text_pair": "the river"} if pairs else text])[0]
        if kind == "number":
            assert ours[0]["number"] == pytest.approx(theirs[0]["score"], abs=1e-3)
        else:
            assert {row["label"]: row["score"] for row in ours} == pytest.approx(
                {row["label"]: row["score"] for row in theirs}, abs=1e-5
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "pooling"),
    [(kind, pooling) for kind in NATIVE for pooling in ("mean", "first")] + [(kind, "null") for kind in OTHERS],
)
def test_the_export_of_each_architecture_gives_the_same_probabilities(lehr, architecture, pooling):
    write_published(architecture)
    settings = ["model.pretrained=published", f"model.pooling={pooling}", "trainer.max_steps=5"]
    lehr("train", *COMMON, *write_targets("single", pairs=True), *settings)
    assert_the_pipeline_agrees(lehr, "single", pairs=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("single", ["model.architecture=modernbert", "model.pooling=first"]),
        ("multiple", ["model.architecture=modernbert"]),
        ("multiple", []),
        ("number", []),
    ],
)
def test_each_kind_of_target_is_learnt_and_exported(lehr, kind, settings):
    lehr("train", *SMALL, *write_targets(kind, count=500), *settings, "trainer.max_steps=350")
    metrics = record()["metrics"]
    assert metrics["test/loss"] < metrics["test/baseline_loss"] / 4
    assert metrics["test/pearson" if kind == "number" else "test/accuracy"] > 0.9
    assert_the_pipeline_agrees(lehr, kind, pairs=False)


@pytest.mark.parametrize("architecture", ["bert", "electra"])
def test_the_body_is_the_published_one(lehr, architecture):
    peer = write_published(architecture, auto="AutoModelForSequenceClassification", num_labels=7)
    lehr("train", *COMMON, *write_targets("number"), "model.pretrained=published", "trainer.max_steps=0")
    task = library.load("run").model()
    texts = Tokens([["Nobody sees the river."]], task.tokenizer)[torch.arange(1)]
    with torch.no_grad():
        torch.testing.assert_close(task.encoder.embed(texts), peer.base_model(texts.ids[None])[0].mean(1))


def test_the_first_token_is_pooled_by_berts_own_pooler(lehr):
    peer = write_published("bert", auto="AutoModel")
    settings = ["model.pretrained=published", "model.pooling=first", "trainer.max_steps=0"]
    lehr("train", *COMMON, *write_targets("single"), *settings)
    assert library.load("run").model().encoder.hidden.weight.equal(peer.pooler.dense.weight)


def test_nothing_is_computed_on_padding(lehr):
    lehr("train", *SMALL, *write_targets("single"), "trainer.max_steps=1")
    task, rows = library.load("run").model(), []
    tokens = Tokens([[text] for text in TEXTS * 2], for_whole_texts(task.corpus.tokenizer, 48))
    task.encoder.blocks[0].expand.register_forward_hook(lambda module, inputs, output: rows.append(output.shape[:-1]))
    texts = tokens[torch.arange(6)]
    together = task(texts)
    assert rows == [(tokens.lengths.sum(),)] and tokens.cut == 2 and len(texts.shapes) == 3
    torch.testing.assert_close(together, torch.cat([task(tokens[number[None]]) for number in texts.numbers]))


def predictions(run, k):
    """Of the test examples, by way of a file."""
    test = library.load(run).datamodule().splits.test
    write_csv("q.csv", [("text",), *test.documents])
    return test, library.load(run).predict(input="q.csv", **{"k": k} if k else {})


@pytest.mark.slow
def test_metrics_and_mistakes_equal_a_plain_count(lehr):
    lehr(
        "train",
        *SMALL,
        *write_targets("single"),
        "data.test_fraction=0.4",
        "data.eval_batch_size=5",
        "trainer.max_steps=12",
    )
    (test, rows), names = predictions("run", None), ["busy", "fond", "idle"]
    truths, guesses = np.array(names)[test.targets], np.array([row["label"] for row in rows])
    scores, right = np.array([row["score"] for row in rows]), truths == guesses
    f1 = [2 * (right & (truths == name)).sum() / ((truths == name).sum() + (guesses == name).sum()) for name in names]
    bins = np.ceil(scores * 15)
    gap = sum(
        (bins == each).mean() * abs(scores[bins == each].mean() - right[bins == each].mean()) for each in set(bins)
    )
    share = (test.targets == library.load("run").datamodule().splits.train.targets.mode().values).float().mean().item()
    expected = {"accuracy": right.mean(), "macro_f1": np.mean(f1), "ece": gap, "baseline_accuracy": share}
    expected["baseline_macro_f1"] = 2 * share / (1 + share) / 3
    assert 0 < right.mean() < 1
    assert {name: record()["metrics"][f"test/{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)
    wrong = sorted(np.flatnonzero(~right), key=lambda place: -scores[place])
    assert [(row["text"], row["true"], row["predicted"]) for row in read_csv("run/media/mistakes.csv")] == [
        (test.documents[place][0], truths[place], guesses[place]) for place in wrong
    ]
    assert {row["label"]: float(row["f1"]) for row in read_csv("run/media/labels.csv")} == pytest.approx(
        dict(zip(names, f1, strict=True))
    )
    assert Path("run/media/confusion.png").exists() and Path("run/media/calibration.png").exists()


def test_the_figures_of_a_number_equal_numpys(lehr):
    lehr(
        "train",
        *SMALL,
        *write_targets("number"),
        "data.test_fraction=0.4",
        "data.eval_batch_size=5",
        "trainer.max_steps=12",
    )
    test, rows = predictions("run", None)
    truths, guesses = test.targets.numpy(), np.array([row["number"] for row in rows])
    mean = library.load("run").datamodule().splits.train.targets.mean().item()
    expected = {"rmse": np.sqrt(np.mean((truths - guesses) ** 2)), "mae": np.abs(truths - guesses).mean()}
    expected |= {"pearson": np.corrcoef(truths, guesses)[0, 1], "baseline_mae": np.abs(truths - mean).mean()}
    assert {name: record()["metrics"][f"test/{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_the_figures_of_several_labels_equal_a_plain_count(lehr):
    lehr("train", *SMALL, *write_targets("multiple"), "data.test_fraction=0.4", "trainer.max_steps=25")
    test, rows = predictions("run", None)
    guesses = np.array([[name in row["label"].split(", ") for name in ("cat", "likes", "river")] for row in rows])
    truths = test.targets.numpy()
    f1 = np.mean(2 * (truths & guesses).sum(0) / (truths.sum(0) + guesses.sum(0)))
    expected = {"accuracy": (truths == guesses).all(1).mean(), "macro_f1": f1}
    assert {name: record()["metrics"][f"test/{name}"] for name in expected} == pytest.approx(expected)
    assert len(read_csv("run/media/mistakes.csv")) == (truths != guesses).any(1).sum() > 0


@pytest.mark.slow
def test_eval_tests_another_table_whole_with_the_runs_labels(lehr):
    lehr("train", *SMALL, *write_targets("single"), "trainer.max_steps=2")
    write_csv("other.csv", [("text", "label"), ("the river", "idle"), ("a cat", "idle")])
    assert "0 training, 0 validation and 2 test" in lehr("eval", "run", "data.path=other.csv").err
    write_csv("other.csv", [("text", "label"), ("the river", "idel")])
    assert "line 2: the run knows no label 'idel'" in lehr.refuses("eval", "run", "data.path=other.csv")


@pytest.mark.slow
def test_settings_that_would_do_nothing_are_refused(lehr):
    assert "nothing for a number" in lehr.refuses(
        "train", *SMALL, *write_targets("number"), "model.label_smoothing=0.1"
    )
    write_published("electra")
    assert "its own pooling" in lehr.refuses("train", *COMMON, "model.pretrained=published", "model.pooling=mean")
    lehr("train", *SMALL, "trainer.max_steps=1")
    assert "single texts" in lehr.refuses("predict", "run", "text=a", "second=b")
    assert "one number" in lehr.refuses("predict", "run", "text=a", "k=2")
