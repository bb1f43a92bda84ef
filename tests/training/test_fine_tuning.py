"""`init_from`, `freeze` and `optimizer.groups`, for tasks and plain modules."""

import shutil
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from safetensors.torch import save_file

import lehr as library
import plain_modules as plain
from families import FAMILIES
from lehr.callbacks import Freeze, ParameterGroups
from lehr.core.patterns import as_parts, chosen, listed
from lehr.errors import InputError
from lehr.testing import assert_same_run, stopping_at
from support import checkpoint, config, logged, record, write

UNTRAINED = "trainer.max_steps=0"

pytestmark = pytest.mark.usefixtures("undrawn")


def weights(run="run", name="last"):
    return checkpoint(run, name)["state_dict"]


def changed(before, after):
    return {name for name in before if not before[name].equal(after[name])}


@pytest.fixture
def mine():
    for group in ("model", "data"):
        write(f"conf/{group}/mine.yaml", yaml.safe_dump(plain.CASES["epoch_scheduler"][group]))
    return ["-cd", "conf", "model=mine", "data=mine", "logger=none", "trainer.max_epochs=2"]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_starts_from_a_runs_best_weights_and_stands_without_it(lehr, tmp_path, family):
    common = [*FAMILIES[family](tmp_path), "logger=none", "trainer.max_steps=4"]
    lehr("train", *common, "run_dir=parent")
    best, parent = weights("parent", "best"), record("parent")
    said = lehr("train", *common, "init_from=parent", "seed=1", UNTRAINED, "run_dir=copy").err
    assert "Starting from" in said and "fresh" not in said and "warning" not in said
    torch.testing.assert_close(weights("copy"), best, rtol=0, atol=0)
    assert record("copy")["parent"].items() >= {"id": parent["id"], "step": parent["best_step"]}.items()

    child = [*common, "init_from=parent", "optimizer.lr=0.002", "trainer.val_check_interval=4"]
    lehr("train", *child, "run_dir=alone")
    with stopping_at(2, crash=True):  # before its first checkpoint
        lehr("train", *child, "run_dir=run")
    shutil.rmtree("parent")
    lehr("train", *child, "run_dir=run")
    assert_same_run(Path("alone"), Path("run"))
    assert lehr("eval", "run").out


@pytest.mark.slow
def test_a_graph_that_has_grown_keeps_its_old_entities_and_relations_vectors(lehr, tiny):
    lehr("train", *tiny, "model.reciprocal=true", "run_dir=parent")
    Path("graph.tsv").write_text("".join(f"a{n}\tq\te{n}\n" for n in range(6)) + Path("graph.tsv").read_text())
    said = lehr("train", *tiny, "model.reciprocal=true", "init_from=parent", UNTRAINED).err
    seen, held = (
        {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in getattr(graph, split).tolist()}
        for graph, split in (
            (library.load("parent").model().graph, "train"),
            (library.load("run").model().graph, "test"),
        )
    )
    assert seen & held and f"The parent trained on {len(seen & held)} of the {len(held)} test triples" in said
    assert "entities.weight, 24 rows matched by name, 6 fresh, 0 dropped" in said
    lehr("train", *tiny, "model.reciprocal=true", UNTRAINED, "run_dir=fresh")
    old, new, fresh = (library.load(run).model() for run in ("parent", "run", "fresh"))
    assert old.graph.entities != new.graph.entities[:24]
    for place, name in enumerate(new.graph.entities):
        source, row = (old, old.graph.entities.index(name)) if name in old.graph.entities else (fresh, place)
        assert new.entities.weight[place].equal(source.entities.weight[row])
    for place, name in enumerate(old.graph.relations):
        here = new.graph.relations.index(name)
        assert new.relations.weight[[here, 4 + here]].equal(old.relations.weight[[place, 3 + place]])


@pytest.mark.slow
def test_bert_keeps_its_words_under_another_vocabulary_and_its_positions_when_they_grow(lehr, tmp_path):
    common = [*FAMILIES["bert"](tmp_path), "logger=none"]
    lehr("train", *common, "trainer.max_steps=3", "run_dir=parent")
    Path("text.txt").write_text(Path("text.txt").read_text().replace("river", "zebra"))
    lehr("train", *common, "model.positions=20", "init_from=parent", UNTRAINED, "run_dir=run")
    old, new = (library.load(run).model() for run in ("parent", "run"))
    ids = [model.tokenizer.get_vocab() for model in (old, new)]
    assert ids[0] != ids[1] and len(shared := ids[0].keys() & ids[1].keys()) > 20
    assert all(old.encoder.words.weight[ids[0][t]].equal(new.encoder.words.weight[ids[1][t]]) for t in shared)
    assert new.encoder.positions.weight[:16].equal(old.encoder.positions.weight)


@pytest.mark.slow
def test_what_fits_nothing_is_refused_with_the_reason(lehr, tiny, mine):
    lehr("train", *tiny, "run_dir=parent")
    assert "trained with model.dim=8" in lehr.refuses("train", *tiny, "model.dim=6", "init_from=parent")
    assert "It has entities.weight" in lehr.refuses("train", *mine, "init_from=parent", "run_dir=run")
    assert "no such run or file" in lehr.refuses("train", *tiny, "init_from=nowhere")
    assert "cannot be read" in lehr.refuses("train", *tiny, "init_from=graph.tsv")
    assert "without init_from" in lehr.refuses("train", *tiny, "init_except=entities")
    assert "init_from" in lehr.refuses("train", *tiny, "init_form=parent")


@pytest.mark.slow
def test_a_bias_that_fits_by_chance_is_no_match_and_another_folds_parent_is_named(lehr, tmp_path):
    common = [*FAMILIES["bert"](tmp_path), "logger=none", UNTRAINED]
    lehr("train", *common, "run_dir=parent")
    assert "model.width=8" in lehr.refuses("train", *common, "model.width=4", "init_from=parent")
    fold = [*common, "data.folds=3", "data.fold=1"]
    assert "may have trained on the fold" in lehr("train", *fold, "init_from=parent", "run_dir=fold").err
    assert "may have trained" not in lehr("train", *fold, "init_from=fold", "run_dir=run").err


@pytest.mark.slow
def test_a_report_tells_runs_apart_by_what_they_began_with_and_went_through(lehr, tiny):
    def groups(*paths):
        return sorted(sorted(group["runs"]) for group in lehr("report", *paths, "--json").json())

    lehr("train", *tiny, "run_dir=parent")
    for seed in range(3):
        lehr("train", *tiny, "init_from=parent", f"seed={seed}", f"run_dir=warm/{seed}")
        if seed == 1:
            lehr("resume", "parent", "trainer.max_steps=60", "optimizer.lr=0.1")
    assert record("warm/2")["parent"]["step"] > 12 and groups("warm") == [["warm/0", "warm/1"], ["warm/2"]]
    lehr("rerun", "parent", "run_dir=again")
    assert groups("parent", "again") == [["again"], ["parent"]]
    assert all("init_from" in group["config"] for group in lehr("report", "again", "warm/0", "--json").json())

    for fold in range(2):
        lehr("train", *tiny, "data.folds=2", f"data.fold={fold}", f"run_dir=base/{fold}")
        said = lehr("rerun", f"base/{fold}", f"init_from=base/{fold}", f"run_dir=tuned/{fold}").err
    assert "trained on" not in said and groups("tuned") == [["tuned/0", "tuned/1"]]
    assert "different folds" in lehr.refuses("average", "base/0", "base/1", "out=mean")
    assert "may have trained on these" in lehr("eval", "base/0", "data.split_seed=1").err


def test_rows_without_names_are_taken_in_order_with_a_warning(lehr, tiny):
    save_file({"entities.weight": (vectors := torch.randn(24, 8))}, "vectors.safetensors")
    said = lehr("train", *tiny, "init_from=vectors.safetensors", UNTRAINED).err
    assert "taken in order" in said and "left fresh, as the parent has none: relations\n" in said
    assert weights()["entities.weight"].equal(vectors)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["lightning", "network", "compiled"])
def test_a_plain_module_starts_from_any_checkpoint_with_a_new_head(lehr, mine, form):
    theirs = plain.Classifier()
    theirs.net[4] = torch.nn.Linear(8, 7)
    if form == "lightning":
        torch.save({"state_dict": theirs.state_dict(), "hyper_parameters": {"net": theirs.net}}, "theirs")
    elif form == "network":
        save_file(theirs.net.state_dict(), "theirs")
    else:
        torch.save(
            {name.replace("net.", "net._orig_mod."): each for name, each in theirs.state_dict().items()}, "theirs"
        )
    said = lehr("train", *mine, "init_from=theirs", "init_except=[net.1]", "freeze=net.0", "run_dir=run").err
    assert "left fresh, as the parent's has another shape: net.4\n" in said and "as asked: net.1\n" in said
    assert weights()["net.0.weight"].equal(theirs.net[0].weight) and weights()["net.4.bias"].shape == (3,)


@pytest.mark.slow
def test_both_ranks_start_from_the_parent(lehr, mine):
    lehr("train", *mine, "run_dir=parent")
    two = ["trainer.devices=2", "trainer.accelerator=cpu", "model.sync_dist=true"]
    lehr("train", *mine, *two, "init_from=parent/checkpoints/last.ckpt", "freeze=['!net.4']", "run_dir=run")
    assert changed(weights("parent"), weights()) == {"net.4.weight", "net.4.bias"}


@pytest.mark.slow
def test_a_frozen_batch_norm_keeps_its_statistics_through_validations_and_a_resume(lehr, mine):
    lehr("train", *mine, UNTRAINED, "run_dir=start")
    lehr("train", *mine, "freeze=[net.0,net.1]", "run_dir=alone")
    assert changed(weights("start"), weights("alone")) == {"net.4.weight", "net.4.bias"}
    with stopping_at(4):
        lehr("train", *mine, "freeze=[net.0,net.1]", "run_dir=run", code=143)
    lehr("resume", "run", "-cd", "conf")
    assert_same_run(Path("alone"), Path("run"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "part", "more"),
    [
        ("transe", "entities", ["model.unit_norm=true"]),
        ("transe", "entities", ["model.sparse=true"]),
        ("transe", "relations", ["optimizer=adahessian", "optimizer.groups=[{match:entities,lr:0.1}]"]),
        ("bert", "encoder.words", []),
        ("vqvae", "quantizer", []),
        ("trajectory", "network.history", ["callbacks=[default,ema]"]),
    ],
)
def test_a_tasks_frozen_part_stays_and_the_rest_trains(lehr, tmp_path, family, part, more):
    common = [*FAMILIES[family](tmp_path), "logger=none", *more, "trainer.max_steps=3"]
    lehr("train", *common, "run_dir=parent")
    lehr("train", *common, "init_from=parent", f"freeze={part}", "run_dir=run")
    moved = changed(weights("parent"), weights())
    assert moved and not [name for name in moved if name.startswith(part)]


@pytest.mark.slow
def test_a_pattern_that_matches_nothing_lists_the_names(lehr, tiny, mine):
    assert "entities.weight, relations.weight" in lehr.refuses("train", *tiny, "freeze=[entity]")
    assert "net.0.{weight,bias}" in lehr.refuses("train", *mine, "optimizer.groups=[{match:head,lr:0.1}]")
    assert "no weight to train" in lehr.refuses("train", *tiny, "freeze=['*']")
    assert "would do nothing" in lehr.refuses("train", *tiny, "freeze=[entities,'!entities']")
    assert "groups.0.betas=3" in lehr.refuses("train", *tiny, "optimizer.groups=[{match:entities,betas:3}]")
    assert "needs a pattern" in lehr.refuses("train", *tiny, "optimizer.groups=[{lr:0.1}]")
    assert "greater than or equal to 0" in lehr.refuses("train", *tiny, "optimizer.groups=[{match:entities,lr:-1}]")


def test_patterns():
    names = ["a.0.x.weight", "a.0.x.bias", "a.1.x.weight", "a.1.x.bias", "ab.weight"]
    assert chosen(names, ["a"], "") == names[:4] and chosen(names, ["*.bias"], "") == names[1:4:2]
    assert chosen(names, ["a", "!a.1"], "") == names[:2] and chosen(names, ["!a"], "") == names[4:]
    assert as_parts([*names[:3], names[4]], names) == "a.0, a.1.x.weight, ab"
    assert listed(names) == "a.*.x.{weight,bias}, ab.weight"


@pytest.mark.slow
def test_groups_step_at_their_own_rate_and_decay(lehr, tiny):
    """One step of SGD moves a weight by the rate times its gradient and decay."""
    common = [*tiny, "optimizer=sgd", "optimizer.lr=0.5", "optimizer.momentum=0", "schedule@schedules.lr=constant"]
    lehr("train", *common, UNTRAINED, "run_dir=start")
    lehr("train", *common, "trainer.max_steps=1", "run_dir=usual")
    lehr("train", *common, "trainer.max_steps=1", "optimizer.groups=[{match:relations,lr:0.05,weight_decay:0.2}]")
    start, usual, grouped = map(weights, ("start", "usual", "run"))
    gradient = (start["relations.weight"] - usual["relations.weight"]) / 0.5
    expected = start["relations.weight"] - 0.05 * (gradient + 0.2 * start["relations.weight"])
    torch.testing.assert_close(grouped, usual | {"relations.weight": expected})
    assert config()["optimizer"]["groups"] == [{"match": ["relations"], "lr": 0.05, "weight_decay": 0.2}]


@pytest.mark.slow
def test_a_plain_modules_own_scheduler_moves_each_group_and_the_run_resumes(lehr, mine):
    grouped = [*mine, "optimizer.groups=[{match:net.0,lr:0.004},{match:'*.bias',weight_decay:0.1}]"]
    lehr("train", *grouped, "run_dir=alone")
    groups = checkpoint("alone")["optimizer_states"][0]["param_groups"]
    found = [(len(each["params"]), each["lr"], each["weight_decay"]) for each in groups]
    assert found == [(2, 0.05 / 4, 0), (2, 0.004 / 4, 0), (2, 0.05 / 4, 0.1)]
    with stopping_at(4):
        lehr("train", *grouped, "run_dir=run", code=143)
    lehr("resume", "run", "-cd", "conf")
    assert_same_run(Path("alone"), Path("run"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("scheduler", "group", "message"),
    [
        ("one_cycle", {"match": "net.4", "lr": 0.3}, "scheduler replaces it"),
        (None, {"match": "net.4", "momentum": 0.3}, "Adam has no such setting"),
        (None, {"match": "net.0", "lr": 0.3}, "no optimizer trains"),
    ],
)
def test_under_a_stock_trainer_a_group_that_would_do_nothing_is_refused(scheduler, group, message):
    callbacks = [Freeze(["net.0"]), ParameterGroups([group])]
    trainer = pl.Trainer(max_epochs=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
    with pytest.raises(InputError, match=message):
        trainer.fit(plain.Classifier(scheduler=scheduler), plain.Data())


def test_objects_are_fine_tuned_too():
    parent = library.fit(plain.Classifier(), plain.Data(), run_dir="parent", max_epochs=1, logger=False)
    model = plain.Classifier()
    library.fit(model, plain.Data(), "init_from=parent", "freeze=net.0", run_dir="run", max_epochs=1, logger=False)
    assert model.net[0].weight.equal(parent.model().net[0].weight) and logged()
