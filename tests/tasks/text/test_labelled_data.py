import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lehr.errors import InputError
from lehr.tasks.text.labelled import spelled_target
from lehr.tasks.text.labelled_sources import Banking77, LabelledFiles, PythonTopics
from lehr.tasks.text.stratified import held_out
from support import labelled_rows, needs_data, write_csv, write_labelled

ROWS = labelled_rows()


def load(path="l.csv", **settings):
    return LabelledFiles(Path(path), batch_size=4, **settings).splits


def examples(splits, names=("train", "val", "test")):
    parts = [getattr(splits, name) for name in names]
    return sorted(
        (*document, spelled_target(target, splits.info))
        for part in parts
        for document, target in zip(part.documents, part.targets, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("l.tsv", lambda frame, path: frame.to_csv(path, sep="\t", index=False, header=False)),
        ("l.csv", lambda frame, path: frame[["label", "text"]].to_csv(path, sep=";", encoding="utf-8-sig")),
        ("l.csv", lambda frame, path: frame.set_axis(["Review", "Sentiment"], axis=1).to_csv(path, encoding="utf-16")),
        ("l.xlsx", lambda frame, path: frame.to_excel(path)),
        ("l.parquet", lambda frame, path: frame.to_parquet(path)),
        ("l.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("l.json", lambda frame, path: frame.to_json(path, orient="records", indent=2)),
    ],
)
def test_each_format_gives_the_same_examples(name, save):
    save(pd.DataFrame(ROWS, columns=["text", "label"]), name)
    assert examples(load(name)) == sorted(ROWS)
    assert load(name).fingerprint == load(write_labelled("clean.csv")).fingerprint


def test_columns_are_chosen_by_name_or_position():
    write_csv("l.csv", [("id", "mood", "a", "b"), *((at, label, text, "x") for at, (text, label) in enumerate(ROWS))])
    assert (
        examples(load(field="a", label_field="mood"))
        == examples(load(field=2, label_field=1, header=True))
        == sorted(ROWS)
    )
    assert load(field="a", second_field="b", label_field="mood").info.fields == ["a", "b"]
    for settings, message in [
        ({}, "data.field=TEXT data.label_field=LABEL"),
        ({"field": "a", "label_field": "moods"}, "no column named moods. Did you mean mood"),
        ({"field": 2}, "data.label_field must be given too"),
        ({"field": "mood", "label_field": "a"}, "60 different labels in 60 rows"),
        ({"field": "a", "label_field": "b"}, "only the label 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(**settings)


def test_several_labels_are_read_in_each_usual_form():
    sets = [[word for word in ("cat", "river") if word in text] for text, _ in ROWS]
    expected = sorted((text, ", ".join(each)) for (text, _), each in zip(ROWS, sets, strict=True))
    frame = pd.DataFrame({"text": [text for text, _ in ROWS], "tags": sets})
    frame.to_csv("l.csv"), frame.to_parquet("l.parquet"), frame.to_json("l.jsonl", orient="records", lines=True)
    pd.read_parquet("l.parquet").to_csv("numpy.csv")
    frame.assign(tags=frame.tags.str.join(" | ")).to_csv("joined.csv")
    frame.assign(cat=["cat" in each for each in sets], river=[float("river" in each) for each in sets]).to_csv(
        "flags.csv"
    )
    found = [*map(load, ("l.csv", "l.parquet", "l.jsonl", "numpy.csv")), load("joined.csv", label_separator="|")]
    for splits in [*found, load("flags.csv", label_field=["cat", "river"])]:
        assert examples(splits) == expected


@pytest.mark.parametrize(
    ("cells", "sets"),
    [
        (["[0, 1, 0]", "[1, 0, 1]", "[0, 0, 0]"], ["1", "0, 2", ""]),
        (["[0. 1.]", "[1. 1.]"], ["1", "0, 1"]),
        (["[ True False]", "[False  True]"], ["0", "1"]),
        (["[0 2]", "[1]", "[]"], ["0, 2", "1", ""]),
        (["[0, 1]", "[1]"], ["0, 1", "1"]),
        (["[sport, world news]", "[world news]", "sport"], ["sport, world news", "world news", "sport"]),
        (["['a' \"b's\"]", "['a'\n 'c, d']", '["\\u00e9"]', "['e\u0301']"], ["a; b's", "a; c, d", "é", "é"]),
    ],
)
def test_lists_are_read_as_programs_and_people_write_them(cells, sets):
    write_csv("l.csv", [("text", "label"), *((text, cells[at % len(cells)]) for at, (text, _) in enumerate(ROWS))])
    assert examples(load()) == sorted((text, sets[at % len(sets)]) for at, (text, _) in enumerate(ROWS))


def test_a_hashtag_without_labels_is_an_example_and_a_comment_is_not():
    rows = [(f"#tag {text}", "a" * (at % 2)) for at, (text, _) in enumerate(ROWS)]
    write_csv("l.csv", [("text", "label"), *rows, ("# checked twice", ""), ("#end",)])
    assert examples(load(kind="multiple")) == sorted(rows)


def test_a_position_is_never_taken_for_a_name():
    rows = [(text, "question" if label == "fond" else "review") for text, label in ROWS]
    write_csv("named.csv", [("id", "text", "label"), *((at + 1, *row) for at, row in enumerate(rows))])
    write_csv("bare.csv", [(at + 1, *row, 2) for at, row in enumerate(rows)])
    for name in ("named.csv", "bare.csv"):
        assert examples(load(name, field=1, label_field=2)) == sorted(rows)


@pytest.mark.parametrize("header", [None, True])
def test_a_test_file_without_labels_is_named(header):
    write_csv("d/train.csv", [("text", "label"), *ROWS[:50]])
    write_csv("d/test.csv", [("id", "text"), *enumerate(text for text, _ in ROWS[50:])])
    with pytest.raises(InputError, match=r"test\.csv has no column named label"):
        load("d", header=header)


def test_whole_numbers_are_labels_and_others_are_numbers():
    def with_labels(cells, **settings):
        write_csv("l.csv", [("text", "label"), *((text, cells[at % len(cells)]) for at, (text, _) in enumerate(ROWS))])
        return load(**settings)

    assert with_labels(["10", "2.0", "2"]).info.labels == ["2", "10"]
    assert with_labels(["1", "2"], kind="number").info.kind == with_labels(["1", "2.5"]).info.kind == "number"
    assert set(with_labels(["1", "2,5"], kind="number").train.targets.tolist()) == {1, 2.5}
    for cells, settings, message in [
        (["1", "2,5"], {}, "data.kind=multiple"),
        (["1", "2,500"], {"kind": "number"}, "thousands or decimals"),
        (["1.5"] * 19 + ["n/a"], {}, "line 21: 'n/a' is not a number"),
        (["[0.2, 0.8]", "[0.6, 0.4]"], {}, "looks like shares"),
        (["1", "nan"], {"kind": "number"}, "not a number"),
    ]:
        with pytest.raises(InputError, match=message):
            with_labels(cells, **settings)


def test_what_is_doubtful_is_warned_of(caplog):
    more = [("", "fond"), ("no label", ""), ("both", "fond;busy"), ("loud", "Fond"), ("unsure", "N/A")]
    write_csv("l.csv", [("text", "label", "sentence2"), *((*row, "x") for row in ROWS + more)])
    assert len(examples(load())) == 63
    for said in (
        "are left out: 2, from",
        "N/A is taken for a label",
        "line 62",
        "differ only in case",
        "label_separator=';'",
        "second_field=sentence2",
    ):
        assert said in caplog.text


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.05, 0.45), st.integers(0, 9))
def test_each_label_is_held_out_in_its_share(sizes, share, seed):
    strata = np.repeat(np.arange(len(sizes) + 1), [20, *sizes])
    held = np.bincount(strata, held_out(strata, np.arange(len(strata)), share, seed, "val"))
    counts = np.bincount(strata)
    rate = held.sum() / counts[counts > 1].sum()
    assert (held < counts).all() and abs(held.sum() - share * len(strata)) <= 1
    assert (abs(held - rate * counts)[counts > 1] <= 1.5).all()


def test_copies_share_a_split_and_the_seed_decides_it():
    write_csv("l.csv", [("text", "label"), *ROWS, *((text.upper(), label) for text, label in ROWS)])
    parts = [{text.lower() for text, _ in examples(load(), [split])} for split in ("train", "val", "test")]
    assert list(map(len, parts)) == [48, 6, 6] and len(set.union(*parts)) == 60
    assert load().fingerprint != load(split_seed=1).fingerprint


def test_named_files_are_splits_and_few_examples_are_nested():
    write_csv("d/train.csv", [("text", "label"), *ROWS[:50]])
    Path("d/test.jsonl").write_text("".join(json.dumps({"text": t, "label": label}) + "\n" for t, label in ROWS[49:]))
    assert examples(load("d"), ["test"]) == sorted(ROWS[49:])
    few, more = (examples(load("d", examples_per_label=count), ["train"]) for count in (2, 5))
    assert set(Counter(label for _, label in few).values()) == {2} and set(few) < set(more)
    assert examples(load("d", examples_per_label=2), ["val"]) == examples(load("d"), ["val"])


def test_folds_test_each_example_once():
    write_labelled("l.csv")
    assert sorted(row for fold in range(3) for row in examples(load(folds=3, fold=fold), ["test"])) == sorted(ROWS)


def test_the_default_data_has_five_labels():
    splits = PythonTopics(batch_size=4, vocab_size=2000).splits
    assert len(splits.info.labels) == 5 and splits.train.targets.bincount().min() > 30


@needs_data("banking77")
def test_banking77_has_its_published_sizes():
    splits = Banking77(batch_size=4, val_fraction=0.05).splits
    assert (len(splits.train) + len(splits.val), len(splits.info.labels)) == (10_003, 77)
    assert splits.test.targets.bincount().tolist() == [40] * 77
