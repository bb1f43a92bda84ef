"""Data that a name marks as held out is never trained on, in any family."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lehr.errors import InputError, TwoReadings
from lehr.files.splits import parted
from lehr.tasks.graph.data import Triples
from lehr.tasks.image.data import ImageFiles
from lehr.tasks.text.data import TextFiles
from lehr.tasks.trajectory.data import TrackFiles
from support import write_rows


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "TRAIN.txt Training train2id.txt trainset seg_train c4-train.00000-of-01024.json.gz trainImages"),
        ("val", "dev.tsv Validation wiki.valid.raw val2017 my-eval-set"),
        ("test", "test-00000-of-00001.parquet Testing held-out HoldOut t10k-images x_test newstest2014 tests"),
        (None, "contest.txt latest trainer.txt interval developer restrain"),
    ],
)
def test_the_words_for_a_split(split, names):
    assert [list(parted(name)[0]) for name in names.split()] == [[split] * bool(split)] * len(names.split())


def write(kind, name, number):
    """A file of `number` examples, which share none with a file of another number."""
    path = Path("d", name + {"images": ".png"}.get(kind, ".txt"))
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "triples":
        write_rows(path, [(f"e{n}", f"r{number}", f"e{n + number}") for n in range(number)])
    elif kind == "text":
        path.write_text("word\n" * number)
    elif kind == "tracks":
        write_rows(path, [(t, 1, t / 2, number) for t in range(19 + number)])
    for n in range(number) if kind == "images" else ():
        Image.new("L", (4, 4), n).save(path.with_stem(f"{path.stem}-{n}"))


def sizes(kind, **options):
    cls = {"triples": Triples, "text": TextFiles, "tracks": TrackFiles, "images": ImageFiles}[kind]
    splits = cls(Path("d"), batch_size=1, **options | ({"pack": False} if kind == "text" else {})).load()
    return [len(splits.train), len(splits.val), len(splits.test)]


@pytest.mark.parametrize("kind", ["triples", "text", "tracks", "images"])
@pytest.mark.parametrize(
    "names",
    [
        "train-00000-of-00002 train-00001-of-00002 validation-00000-of-00001 test-00000-of-00001",
        "Training/part0 Training/part1 Dev/part0 TESTING/part0",
        "mine.train.0 mine.train.1 mine.valid.0 mine.test.0",
        "training_data/train_set/a1 training_data/train_set/a2 training_data/val_set/a1 training_data/held-out/a1",
    ],
)
def test_one_rule_for_all_families(kind, names, caplog):
    for name, number in zip(names.split(), (5, 6, 3, 2), strict=True):
        write(kind, name, number)
    write(kind, "extra/deeper/more", 7)
    Path("d/notes.pdf").touch()
    if "training_data" in names:
        shutil.move("d/extra", "d/training_data")
    may_be_classes = {"split_names": True} if kind == "images" and "/" in names else {}
    assert sizes(kind, **may_be_classes) == [11, 3, 2] and "extra/" in caplog.text and "notes.pdf" in caplog.text


def test_unmarked_files_are_trained_on_if_none_is_marked_for_that():
    for name, number in (("a", 5), ("b", 6), ("a_dev", 3), ("a_test", 2)):
        write("text", name, number)
    assert sizes("text") == [11, 3, 2] and sizes("text", split_names=False) == [14, 1, 1]


@pytest.mark.parametrize("kind", ["text", "tracks", "images"])
def test_an_ordinary_word_drops_no_file_and_holds_none_out_unasked(kind):
    for name in ("emma", "the_girl_on_the_train"):
        write(kind, name, 200 if kind == "tracks" else 20)
    everything = sum(sizes(kind))
    assert everything == sum(sizes(kind, split_names=False))
    write(kind, "software_testing", 3)
    with pytest.raises(TwoReadings, match="software_testing"):
        sizes(kind)
    assert sizes(kind, split_names=True)[2] == 3


def test_files_that_only_look_like_side_files_are_kept():
    for name, number in (("train_pos", 5), ("train_neg", 6), ("dev", 3), ("test_pos", 1), ("test_neg", 1)):
        write("text", name, number)
    assert sizes("text") == [11, 3, 2]


@pytest.mark.parametrize(("kind", "parents"), [("text", "fold0 fold1"), ("triples", "a1 a2"), ("tracks", "eth hotel")])
def test_several_splits_of_the_same_data_are_refused(kind, parents):
    for parent, numbers in zip(parents.split(), ((5, 6), (6, 5)), strict=True):
        write(kind, f"{parent}/train/part", numbers[0])
        write(kind, f"{parent}/test/part", numbers[1])
    with pytest.raises(InputError, match=r"[Nn]ame one"):
        sizes(kind)


def test_a_name_for_two_splits_is_asked_about():
    write("text", "train/a", 30)
    write("text", "train/a_test", 4)
    write("text", "test/a", 2)
    with pytest.raises(TwoReadings, match=r"a_test\.txt(.|\n)*split_names=true"):
        sizes("text")
    assert sizes("text", split_names=True) == [32, 2, 2]


def test_the_other_files_of_a_graph_are_left_out(caplog):
    others = ("test_negatives", "train_inverse", "raw/train", "entities")
    for number, name in enumerate(("test", "valid", "train", *others), start=2):
        write("triples", name, number)
    assert sizes("triples") == [4, 3, 2] and "entities.txt, raw/, test_negatives.txt, train_inverse.txt" in caplog.text
    shutil.copy("d/train.txt", "d/train.csv")
    with pytest.raises(InputError, match="Keep one of them"):
        sizes("triples")


def test_many_short_recordings_are_split_whole():
    for clip in range(10):
        write("tracks", f"clip{clip}", 11 + clip)
    data = TrackFiles(Path("d"), batch_size=1)
    names = [[each.name for each in part] for part in data.parts(data.recordings()).values()]
    assert sum(sizes("tracks")) == sum(range(11, 21)) and len({name for part in names for name in part}) == 10


@pytest.mark.parametrize(
    ("folders", "classes", "tested"),
    [
        ("Training/a Training/b Testing/a Testing/b", "a b", 8),
        ("a/train a/test b/train b/test", "a b", 8),
        ("photos/photos/a photos/photos/b", "a b", 1),
        ("train/images/a train/images/b test/images/a", "a b", 4),
        ("train/bus train/train test/bus test/train", "bus train", 8),
        ("bus car train", "bus car train", 1),
        ("bus_stop train_station", "bus_stop train_station", 1),
        ("train/beaker train/test_tube test/test_tube", "beaker test_tube", 4),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a", "a b", 4),
        ("data/train/a data/train/b final_test/a", "a b", 4),
        ("train test", "", 4),
    ],
)
def test_folders_of_images_are_splits_or_classes(folders, classes, tested):
    for folder in folders.split():
        write("images", f"{folder}/i", 4)
    splits = ImageFiles(Path("d"), batch_size=1).load()
    assert splits.info.classes == classes.split() and len(splits.test) == tested


def test_folders_that_may_be_either_are_asked_about():
    for folder in ("train", "test", "other"):
        write("images", f"{folder}/i", 4)
    with pytest.raises(TwoReadings, match=r"false: each folder is a class\n.*true: test, train for splits"):
        sizes("images")
    assert sizes("images", split_names=True) == [3, 1, 4] and sizes("images", split_names=False) == [10, 1, 1]


def test_arrays_are_named_alike(caplog):
    images = np.arange(10 * 16, dtype=np.uint8).reshape(10, 4, 4)
    np.savez("d.npz", TrainX=images[:5], images_dev=images[5:7], testing=images[7:], weights=[1])
    splits = ImageFiles(Path("d.npz"), batch_size=1).load()
    assert [len(splits.train), len(splits.val), len(splits.test)] == [5, 2, 3] and "d.npz: weights" in caplog.text


@pytest.mark.slow
def test_a_run_from_before_the_rule_opens_and_says_why_it_cannot_go_on(lehr):
    """It is made here as the first release made it: with the classes Training and Testing."""
    for folder in ("Training/a", "Training/b", "Testing/a"):
        write("images", f"{folder}/i", 4)
    small = ["data.size=8", "model.layers=1", "first_stage.trainer.max_steps=1", "trainer.max_steps=1", "logger=none"]
    data = ["data=images", "data.path=d", "data.split_names=false", "model.condition=class", "run_dir=run"]
    lehr("train", "model=vq_transformer", *data, *small)
    as_released("  split_names: false\n")
    assert "reads it differently" in lehr("eval", "run").err and lehr("predict", "run", "n=1", "--json").json()
    assert "reads it differently" in lehr.refuses("resume", "run", "trainer.max_steps=2")


def as_released(line):
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace(line, ""))
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps({key: value for key, value in record.items() if key != "reading"}))


@pytest.mark.slow
def test_such_a_run_keeps_the_reading_that_it_had_of_an_ambiguous_file(lehr, tiny):
    Path("graph.tsv").write_text("drug\teffect\tgene\n" + Path("graph.tsv").read_text())
    lehr("train", *tiny, "data.header=false")
    as_released("  header: false\n")
    assert "This run had data.header=false" in lehr("eval", "run").err
    lehr("resume", "run", "trainer.max_steps=14")


@pytest.mark.slow
def test_such_a_run_is_not_tested_on_what_it_trained_on(lehr, tiny):
    graph = Path("graph.tsv").read_text()
    Path("graph.tsv").write_text("0\t1\t2\n" + graph)
    lehr("train", *tiny, "data.header=false")
    before = lehr("eval", "run", "--json").json()
    as_released("  header: false\n")
    assert lehr("eval", "run", "--json").json() == before


@pytest.mark.slow
def test_such_a_graph_is_tested_on_its_own_copy_if_its_names_have_changed(lehr, tiny):
    rows = [line.split() for line in Path("graph.tsv").read_text().splitlines()]
    lehr("train", *tiny)
    before = lehr("eval", "run", "--json").json()
    as_released("nothing")
    Path("graph.tsv").write_text("@prefix : <urn:> .\n" + "".join(f":{h} :{r} :{t} .\n" for h, r, t in rows))
    assert lehr("eval", "run", "--json").json() == before
