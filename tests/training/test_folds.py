"""Cross-validation. What a fold should hold is worked out here from the files, with sets and counters."""

import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, random_split

import lehr as api
import plain_modules
from families import FAMILIES
from lehr.config import Catalog, compose
from lehr.core import DataModule, Splits
from lehr.core.folds import Fold, joined, split_dataset
from lehr.errors import InputError
from lehr.storage.folder import defining
from lehr.tasks.graph.data import Triples
from lehr.tasks.image.data import ImageFiles
from lehr.tasks.text.data import TextFiles
from lehr.tasks.trajectory.data import EthUcy, TrackFiles
from lehr.training.assembly import build_data
from lehr.training.plan import check
from support import ROOT, config, needs_data, record, walkers, write, write_graph, write_rows

SPLITS = ("train", "val", "test")
SHORT = ["trainer.max_steps=4", "trainer.val_check_interval=2", "logger=none"]

pytestmark = pytest.mark.usefixtures("undrawn")


def each_fold(cls, count, path, **arguments):
    return [cls(Path(path), batch_size=4, folds=count, fold=index, **arguments) for index in range(count)]


def assert_partition(parts, whole):
    assert Counter(item for part in parts for item in part) == Counter(whole)


def spread(numbers):
    return max(numbers) - min(numbers)


@given(st.integers(2, 7), st.lists(st.integers(0, 4), min_size=7, max_size=80))
def test_folds_partition_the_examples_and_each_class_evenly(count, classes):
    classes = np.array(classes)
    held = np.array([Fold(count, index).holds(len(classes), "", classes) for index in range(count)])
    assert (held.sum(0) == 1).all() and spread(held.sum(1)) <= 1
    assert all(spread(held[:, classes == each].sum(1)) <= 1 for each in classes)


@given(st.integers(2, 4), st.lists(st.integers(0, 15), max_size=80))
def test_a_group_stays_whole_and_no_fold_is_empty(count, groups):
    groups = np.array([*range(4), *groups])
    held = np.array([Fold(count, index).holds(len(groups), "", groups % 3, groups) for index in range(count)])
    assert (held.sum(0) == 1).all() and held.any(1).all()
    assert all(len(set(held.argmax(0)[groups == each])) == 1 for each in groups)
    assert all(spread(held[:, groups % 3 == each].sum(1)) <= np.bincount(groups).max() for each in range(3))


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=20))
def test_examples_are_joined_through_any_chain_of_shared_keys(pairs):
    linked = np.array([[a == c or b == d for c, d in pairs] for a, b in pairs])
    groups = joined(*np.array(pairs).T)
    assert ((groups[:, None] == groups) == np.linalg.matrix_power(linked, len(pairs))).all()


def triples_of(data):
    graph = data.splits.info
    named = lambda h, r, t: (graph.entities[h], graph.relations[r], graph.entities[t])  # noqa: E731
    return [[named(*triple) for triple in getattr(graph, split).tolist()] for split in SPLITS]


def rows_of(path):
    return [tuple(line.split("\t")) for line in Path(path).read_text().splitlines()]


def test_each_triple_of_one_file_is_tested_once_unless_training_needs_it():
    usual, lone = rows_of(write_graph(Path("graph.tsv"))), [("e1", "r0", "hermit"), ("e1", "rare", "e2")]
    write_rows("graph.tsv", [*usual, *lone, *usual[:20]])
    folds = list(map(triples_of, each_fold(Triples, 4, "graph.tsv")))
    assert_partition((test for _, _, test in folds), usual)
    assert spread([sum(relation == "r1" for _, relation, _ in test) for _, _, test in folds]) <= 1
    for train, val, test in folds:
        assert_partition([train, val, test], usual + lone)  # so the filter is the whole graph
        assert val and {name for triple in val + test for name in triple} <= {name for each in train for name in each}


def test_a_graphs_test_file_stays_apart_even_where_the_validation_file_repeats_it():
    rows = rows_of(write_graph(Path("all.tsv")))
    Path("graph").mkdir()
    for name, part in (("test", rows[::10]), ("valid", rows[::5]), ("train", sorted({*rows} - {*rows[::5]}))):
        write_rows(f"graph/{name}.txt", part)
    folds = list(map(triples_of, each_fold(Triples, 3, "graph")))
    assert_partition((val for _, val, _ in folds), {*rows} - {*rows[::10]})
    for train, val, test in folds:
        assert sorted(test) == rows[::10]
        assert_partition([train, val, test], rows)


def documents_of(data):
    tokenizer, found = Tokenizer.from_str(data.splits.info.tokenizer), []
    for blocks in (getattr(data.splits, split) for split in SPLITS):
        found.append([tokenizer.decode(ids) for ids in blocks[torch.arange(len(blocks))].ids.tolist()])
    return found


def test_a_folds_vocabulary_knows_nothing_of_its_held_out_text():
    letters = "αβγ"
    write("text.txt", "".join(f"{letters[n // 10]} line {n % 10}\n" for n in range(30)))
    for index, data in enumerate(each_fold(TextFiles, 3, "text.txt")):
        vocabulary = Tokenizer.from_str(data.splits.info.tokenizer).get_vocab()
        assert [letter in vocabulary for letter in letters] == [place != index for place in range(3)]
        assert data.splits.info.token_counts.sum() == data.sizes["train"]["tokens"]


@pytest.mark.parametrize("has_test", [False, True])
def test_documents_stay_whole_and_with_their_copies(has_test):
    lines = [f"line {a} {b} {(a + b) % 7}" for a in range(3) for b in range(7)] * 2
    test = ["line 2 1 0", "line 1 2 3"] * has_test
    write("text/train.txt", "\n".join(lines[:21]))
    write("text/valid.txt", "\n".join(lines[21:]).upper())
    if has_test:
        write("text/test.txt", "\n".join(test))
    folds = list(map(documents_of, each_fold(TextFiles, 4, "text", pack=False)))
    pool = [line for line in lines if line not in test]
    assert_partition((fold[1 if has_test else 2] for fold in folds), pool)
    for train, val, tested in folds:
        assert_partition([train, val, tested], pool + test)
        assert val and not ({*train} & {*val} or {*train, *val} & {*tested}) and (tested == test or not has_test)


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 4, 4), np.uint8)


def image_rows(data):
    return [getattr(data.splits, split).rows.tolist() for split in SPLITS]


def test_images_are_dealt_by_class_with_their_copies_and_those_of_their_source():
    images, sources, labels = pictures(60), pictures(60, 1), np.arange(60) // 45
    images[[7, 9]], sources[30] = images[3], sources[9]
    np.savez("set.npz", images=images, sources=sources, labels=labels)
    folds = list(map(image_rows, each_fold(ImageFiles, 5, "set.npz", size=4)))
    assert_partition((test for _, _, test in folds), range(60))
    for parts in folds:
        assert_partition(parts, range(60))
        assert np.bincount(labels[parts[2]]).tolist() == [9, 3] and parts[1]
        assert any({3, 7, 9, 30} <= set(part) for part in parts)


def test_a_files_pages_share_a_fold_and_test_images_are_never_trained_on():
    pages = [Image.fromarray(each) for each in pictures(14)]
    for folder in ("train", "val", "test"):
        Path("set", folder).mkdir(parents=True)
    for number in range(4):
        pages[3 * number].save(f"set/train/{number}.tif", save_all=True, append_images=pages[3 * number + 1 :][:2])
    for name, page in (("test/a", 12), ("test/b", 13), ("val/a", 12)):
        pages[page].save(f"set/{name}.png")
    folds = each_fold(ImageFiles, 4, "set", size=4)
    assert sorted(image_rows(data)[1] for data in folds) == [[2, 3, 4], [5, 6, 7], [8, 9, 10], [11, 12, 13]]
    for data in folds:
        assert image_rows(data)[2] == [0, 1] and len(data.splits.train) == 9 and "1 images" in data.splits.description


def write_recordings(names, people=24):
    Path("tracks").mkdir(exist_ok=True)
    for place, name in enumerate(names):
        write_rows(f"tracks/{name}.txt", [(t, who, x + place, y) for t, who, x, y in walkers(people)])


def recordings_of(data):
    parts = data._parts_of_the_run(data.recordings())
    return [sorted(Path(each.name).stem for each in parts[split]) for split in SPLITS]


def test_tracks_are_folded_by_recording():
    write_recordings("abc")
    write("tracks/d.txt", Path("tracks/a.txt").read_text())
    folds = each_fold(TrackFiles, 3, "tracks")
    names = [recordings_of(data) for data in folds]
    assert sorted(test for _, _, test in names) == [["a", "d"], ["b"], ["c"]]
    for data, (train, val, test) in zip(folds, names, strict=True):
        assert train == val == sorted({*"abcd"} - {*test}) and len(data.splits.test) == 24 * 11 * len(test)
    assert len({data.splits.fingerprint for data in folds}) == 3
    with pytest.raises(InputError, match=r"data.folds=4 is more than the number of recordings.* which is 3"):
        each_fold(TrackFiles, 4, "tracks")[0].load()


@needs_data("eth_ucy")
def test_eth_ucy_keeps_its_scene_for_the_test():
    data = EthUcy("univ", batch_size=4, folds=6, fold=0)
    parts = data._parts_of_the_run(data.recordings())
    assert [len(parts[split]) for split in SPLITS] == [5, 1, 2] and all("students" in r.name for r in parts["test"])


@pytest.mark.parametrize("option", ["geography", "python_docs", "glyphs", "synthetic_crowd"])
def test_the_default_data_has_folds_that_no_seed_changes(option):
    smaller = {"glyphs": ["data.count=72"], "synthetic_crowd": ["data.steps=600"]}.get(option, [])
    model = {"geography": "transe", "python_docs": "bert", "glyphs": "vqvae"}.get(option, "trajectory")

    def splits(*more):
        catalog = Catalog()
        return build_data(check(compose([f"model={model}", *smaller, "data.folds=3", *more], catalog), catalog)).splits

    first = splits("data.fold=0")
    assert "Fold 0 of 3 is the test set" in first.description
    assert first.fingerprint == splits("data.fold=0", "seed=1").fingerprint != splits("data.fold=1").fingerprint


@pytest.mark.slow
@pytest.mark.parametrize("family", ["transe", "trajectory", "bert", "text_classifier", "vqvae"])
def test_a_fold_is_inspected_resumed_and_evaluated_as_it_was_trained(lehr, tmp_path, family):
    arguments = [*FAMILIES[family](tmp_path), "data.folds=3", "data.fold=1"]
    if family == "trajectory":
        write_recordings("abc")
        arguments.append("data.path=tracks")
    lehr("train", *arguments, *SHORT, "run_dir=run")
    stored, seen = record(), lehr("inspect", *arguments, "--json").json()
    assert {key: seen[key] for key in stored["data"]} == stored["data"]
    for split in ("val", "test"):
        result = lehr("eval", "run", f"split={split}", "data.eval_batch_size=64", "--json")
        assert result.json() == pytest.approx({name: stored["metrics"][name] for name in result.json()}, rel=1e-3)
    assert "at step 4" in lehr("resume", "run", "trainer.max_steps=5").err
    assert "data.fold is 1 there, and 2 here" in lehr.refuses("resume", "run", "data.fold=2")
    for change in (["data.fold=2"], ["data.fold=null", "data.folds=null"]):
        assert "examples that it has trained on" in lehr.refuses("eval", "run", *change)
    other = next(each for each in FAMILIES[family](tmp_path) if each.startswith("data.path="))
    if family == "transe":
        other = f"data.path={write_graph(Path('more.tsv'), seed=1)}"
    if family in ("transe", "trajectory"):
        assert "Fold" not in lehr("eval", "run", other).err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("data.folds=5", "'data.fold=range(5)'"),
        ("data.fold=0", "needs data.folds"),
        ("data.folds=5 data.fold=5", "from 0 to 4"),
        ("data.folds=5 data.fold=-1", "from 0 to 4"),
        ("data.folds=1 data.fold=0", "2 folds or more"),
        ("data.folds=five data.fold=0", "data.folds=five"),
        ("data.folds=151 data.fold=0", "more than the number of triples, which is 150"),
    ],
)
def test_bad_values_are_refused(lehr, tiny, arguments, expected):
    assert expected in lehr.refuses("train", *tiny, *arguments.split())


def test_a_test_fraction_beside_folds_is_not_ignored_in_silence(lehr, tiny):
    folds = [*tiny, "data.folds=2", "data.fold=0"]
    assert "does nothing" in lehr("inspect", *folds, "data.test_fraction=0.2").err
    assert "does nothing" not in lehr("inspect", *folds).err


def test_a_run_without_folds_is_the_same_as_one_from_before_them():
    assert not [key for key in defining(compose([], Catalog())) if "fold" in key]


@pytest.mark.slow
def test_all_folds_of_a_users_datamodule_are_run_and_pooled(lehr):
    arguments = ["-cd", ROOT / "examples/classifier", "model=classifier", *SHORT, "data.folds=2"]
    lehr("train", "-m", *arguments, "data.fold=range(2)", "run_dir=run")
    records = [record(f"run/00{fold}") for fold in range(2)]
    assert [[each["data"][split] for split in SPLITS] for each in records] == [[400, 400, 100]] * 2
    (group,) = lehr("report", "run", "--json").json()
    accuracies = [each["metrics"]["val/accuracy"] for each in records]
    assert group["n"] == 2 and group["metrics"]["val/accuracy"]["mean"] == pytest.approx(statistics.mean(accuracies))
    again = lehr("eval", "run/001", *arguments[:2], "split=val", "--json").json()
    assert again["val/accuracy"] == pytest.approx(accuracies[1])


class Numbers(DataModule):
    """Its constructor passes nothing on."""

    info_type = object

    def __init__(self):
        super().__init__(4)

    def load(self):
        numbers = torch.arange(30)
        return Splits(None, TensorDataset(numbers, numbers // 24), numbers[:2] + 100, numbers[:2] + 200, "numbers")


class WithOwnFold(pl.LightningDataModule):
    def __init__(self, fold=0):
        super().__init__()
        self.fold = fold


def data_of(cls, model=plain_modules.Classifier, *arguments):
    write("conf/model/own.yaml", f"_target_: {model.__module__}.{model.__name__}")
    write("conf/data/own.yaml", f"_target_: {cls.__module__}.{cls.__name__}")
    catalog = Catalog(["conf"])
    return build_data(check(compose(["model=own", "data=own", *arguments], catalog), catalog))


@pytest.mark.slow
def test_a_subclass_gets_stratified_folds_of_its_training_set_without_code():
    folds = [data_of(Numbers, plain_modules.Classifier, "data.folds=3", f"data.fold={n}").splits for n in range(3)]
    parts = [[part[torch.arange(len(part))][0].tolist() for part in (each.train, each.val)] for each in folds]
    assert_partition((val for _, val in parts), range(30))
    for splits, (train, val) in zip(folds, parts, strict=True):
        assert_partition([train, val], range(30))
        assert sum(number >= 24 for number in val) == 2 and splits.test.tolist() == [200, 201]
    assert len({splits.fingerprint for splits in folds}) == 3


def test_a_dataset_may_name_its_classes_and_groups():
    class Patients(list):
        targets, groups = ["ill"] * 4 + ["well"] * 8, [f"patient {n // 2}" for n in range(12)]

    for index in range(2):
        val = [11 - place for place in split_dataset(Fold(2, index), Subset(Patients(range(12)), range(11, -1, -1)))[1]]
        assert sorted(Counter(n // 2 for n in val).values()) == [2, 2, 2] and sum(n < 4 for n in val) == 2


@pytest.mark.slow
def test_a_datamodule_keeps_its_own_fold():
    assert data_of(WithOwnFold, plain_modules.Classifier, "data.fold=7").fold == 7
    with pytest.raises(InputError, match=r"has its own data\.fold"):
        data_of(WithOwnFold, plain_modules.Classifier, "data.fold=1", "data.folds=3")


class AtRandom(pl.LightningDataModule):
    def setup(self, stage):
        self.train, self.rest = random_split(range(40), [30, 10])

    def train_dataloader(self):
        return DataLoader(self.train, 4, shuffle=True)


class BySampler(AtRandom):
    def train_dataloader(self):
        return DataLoader(range(40), 4, sampler=SubsetRandomSampler(self.train.indices))


@pytest.mark.slow
@pytest.mark.parametrize("cls", [AtRandom, BySampler])
def test_a_plain_datamodules_folds_partition_its_training_set_whatever_the_seed(cls):
    folds = [data_of(cls, plain_modules.Classifier, "data.folds=3", f"data.fold={n}", f"seed={n}") for n in range(3)]
    for data in folds:
        data.setup("fit")
    parts = [[torch.cat(list(each)).tolist() for each in (d.train_dataloader(), d.val_dataloader())] for d in folds]
    assert_partition((val for _, val in parts), folds[0].train.indices)
    for both in parts:
        assert_partition(both, folds[0].train.indices)


@pytest.mark.slow
def test_a_plain_fold_resumes_exactly_and_evaluates(lehr):
    folder = ["-cd", ROOT / "examples/plain_classifier"]
    arguments = [*folder, "model=mlp", "data=moons", "data.count=200", "data.folds=4", "data.fold=3", "logger=none"]
    assert "40 of the 160" in lehr("train", *arguments, "trainer.max_epochs=2", "run_dir=whole").err
    lehr("train", *arguments, "trainer.max_epochs=1", "run_dir=run")
    lehr("resume", "run", *folder, "trainer.max_epochs=2")
    assert record()["metrics"] == record("whole")["metrics"] and record()["step"] == 2 * 4
    again = lehr("eval", "run", *folder, "split=val", "--json").json()
    assert again["val/accuracy"] == pytest.approx(record()["metrics"]["val/accuracy"]) and config()["data"]["fold"] == 3


def test_objects_are_folded_and_left_as_they_were():
    data = plain_modules.Data()
    run = api.fit(plain_modules.Classifier(), data, "data.folds=3", "data.fold=0", max_epochs=1, logger=False)
    assert record(run.path)["step"] == 2 and len(data.train_dataloader()) == 3


@pytest.mark.parametrize(
    ("order", "reason"),
    [("stream", "IterableDataset"), ("weighted", "WeightedRandomSampler"), ("buckets", "Buckets"), ("two", "a dict")],
)
def test_a_loader_that_cannot_be_folded_is_refused_with_the_reason(order, reason):
    data = data_of(plain_modules.Data, plain_modules.Classifier, f"data.order={order}", "data.folds=2", "data.fold=0")
    with pytest.raises(InputError, match=f"cannot be folded, since .*{reason}"):
        data.train_dataloader()


def test_a_fold_that_nothing_would_measure_is_refused():
    with pytest.raises(InputError, match="no validation_step"):
        data_of(plain_modules.Data, plain_modules.GAN, "data.folds=2", "data.fold=0")
    with pytest.raises(InputError, match="own loaders cannot be folded"):
        api.fit(plain_modules.Classifier(), None, "data.folds=2", "data.fold=0")
