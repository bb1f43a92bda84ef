"""No damaged or missing file beside the checkpoints blocks a run, or gives its weights another config."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from families import FAMILIES
from lehr import load
from lehr.testing import assert_same_run, stopping_at
from released.freeze import HERE
from support import checkpoint, config, logged, record

DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "cut_at_its_end": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "from_another_run": lambda path: shutil.copy(Path("other", path.name), path),
}

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


@pytest.fixture
def stopped(lehr, tiny):
    """./run at step 9, beside ./alone, and ./other, which has another norm."""
    lehr("train", *tiny, "run_dir=alone")
    lehr("train", *tiny, "run_dir=other", "model.p=2")
    with stopping_at(9):
        lehr("train", *tiny, code=143)


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "data.pt"])
def test_a_damaged_file_is_rebuilt_with_a_warning(lehr, tiny, stopped, name):
    query, started = ("head=e1", "relation=r0"), record()["started"]
    answers = lehr("predict", "run", *query).out, lehr("eval", "run").out
    shutil.move("run", "whole")
    for number, damage in enumerate(DAMAGES.values()):
        shutil.copytree("whole", "run")
        damage(Path("run", name))
        before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
        assert (lehr("predict", "run", *query).out, (tested := lehr("eval", "run")).out) == answers
        assert tested.err.count(f"run/{name}") == 1
        assert before == {path: path.read_bytes() for path in Path("run").glob("*.*")}
        assert "model.p is 1 there, and 2 here" in lehr.refuses("train", *tiny, "model.p=2")
        lehr(*(("train", *tiny) if number % 2 else ("resume", "run")))
        assert_same_run(Path("alone"), Path("run"))
        assert config()["model"]["p"] == 1 and record()["started"] == started
        assert "warning" not in lehr("eval", "run").err
        assert [path.read_bytes() for path in Path("run").glob("*.damaged")] == [
            content for path, content in before.items() if path.name == name
        ]
        shutil.rmtree("run")


def test_the_checkpoints_alone_are_enough(lehr, stopped):
    for path in filter(Path.is_file, Path("run").iterdir()):
        path.unlink()
    assert "interrupted" in lehr("report", ".").out
    assert "metrics.jsonl has lost" in lehr("resume", "run").err
    assert record()["metrics"] == record("alone")["metrics"]
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("alone")["state_dict"], rtol=0, atol=0)


def test_a_finished_run_without_its_record_is_tested_again_and_not_trained(lehr, tiny):
    lehr("train", *tiny)
    finished, log = record(), logged()
    Path("run/run.json").unlink()
    lehr("resume", "run")
    assert record() | {"timing": None} == finished | {"timing": None} and logged() == log


def test_a_record_from_before_an_extension_does_not_overrule_the_checkpoint(lehr, tiny):
    lehr("train", *tiny)
    old = Path("run/run.json").read_text()
    lehr("resume", "run", "trainer.max_steps=16")
    Path("run/run.json").write_text(old)
    assert "older than the checkpoints" in lehr("resume", "run").err
    assert (record()["status"], record()["step"]) == ("finished", 16)


def test_a_run_without_its_checkpoints_says_so_and_keeps_its_log_when_it_starts_again(lehr, tiny):
    lehr("train", *tiny)
    log = Path("run/metrics.jsonl").read_text()
    DAMAGES["halved"](Path("run/checkpoints/best.ckpt"))
    assert "best.ckpt is damaged" in lehr("resume", "run").err
    shutil.rmtree("run/checkpoints")
    assert "checkpoints have gone" in lehr.refuses("eval", "run") and "have gone" in lehr("resume", "run").err
    assert "starts again" in lehr("resume", "run", "trainer.max_steps=14").err
    assert [path.read_text() for path in Path("run").glob("metrics.*.damaged")] == [log] and record()["step"] == 14


def test_another_of_lehrs_classes_is_no_new_name(lehr, tiny):
    lehr("train", *tiny)
    Path("run/config.yaml").write_text(
        Path("run/config.yaml").read_text().replace("optimizers.Adam", "optimizers.AdamW")
    )
    assert "was trained with lehr.core.optimizers.Adam." in lehr("resume", "run", "trainer.max_steps=14").err
    assert config()["optimizer"]["_target_"] == "lehr.core.optimizers.Adam"


def test_an_edited_config_counts_only_where_a_resume_could_change_it(lehr, tiny):
    lehr("train", *tiny)
    tested, path = lehr("eval", "run").out, Path("run/config.yaml")
    text = path.read_text()
    path.write_text(text.replace(" p: 1", " p: 2"))
    result = lehr("eval", "run")
    assert "has model.p=2, but the run was trained with 1" in result.err and result.out == tested
    Path("graph.tsv").rename("moved.tsv")
    path.write_text(text.replace("graph.tsv", "moved.tsv"))
    assert "warning" not in (result := lehr("eval", "run")).err and result.out == tested


@pytest.mark.parametrize("name", ["best", "last"])
def test_a_checkpoint_of_another_run_is_not_used(lehr, stopped, name):
    shutil.copy(f"other/checkpoints/{name}.ckpt", f"run/checkpoints/{name}.ckpt")
    assert f"{name}.ckpt is from another run" in lehr("eval", "run", f"checkpoint={name}").err
    lehr("resume", "run")
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("alone")["state_dict"], rtol=0, atol=0)


def test_lost_lines_are_named_and_none_is_logged_twice(lehr, tiny):
    with stopping_at(11, crash=True):
        lehr("train", *tiny)
    path = Path("run/metrics.jsonl")
    path.write_text(path.read_text().replace('{"step": 2', "#"))
    assert "metrics.jsonl has lost 1 of its 5 lines" in lehr("resume", "run").err
    assert list(logged(key="train/loss")) == [4, 6, 8, 10, 12] and len(logged()) == 7
    path.write_text(path.read_text()[:-20])
    assert "has lost 1 of its 7 lines" in lehr("resume", "run").err
    assert "has lost 1 of its 7 lines" in lehr("report", "run", "--html", "page.html").err
    assert len(load("run").history()) == 6


@pytest.mark.parametrize("name", ["run.json", "config.yaml"])
def test_a_run_that_is_damaged_before_its_first_checkpoint_starts_again(lehr, tiny, name):
    with stopping_at(2, crash=True):
        lehr("train", *tiny)
    DAMAGES["halved"](Path("run", name))
    assert "warning: run" in lehr("train", *tiny).err and record()["status"] == "finished"


def test_a_folder_with_someone_elses_checkpoints_is_left_alone(lehr, tiny):
    Path("run/checkpoints").mkdir(parents=True)
    torch.save({"state_dict": {}}, "run/checkpoints/last.ckpt")
    assert "Nothing else in run says which" in lehr.refuses("train", *tiny)
    assert [path.name for path in Path("run").rglob("*")] == ["checkpoints", "last.ckpt"]


@pytest.fixture
def released(tmp_path):
    """An interrupted run whose checkpoints do not hold its config."""
    shutil.copytree(HERE / "interrupted/transe", "run")
    return next(argument for argument in FAMILIES["transe"](tmp_path) if argument.startswith("data.path="))


@pytest.mark.parametrize("name", ["run.json", "data.pt"])
@pytest.mark.parametrize("damage", ["deleted", "halved"])
def test_a_run_of_the_first_release_is_rebuilt_too(lehr, released, name, damage):
    shutil.copytree("run", "alone")
    lehr("resume", "alone", released)
    DAMAGES[damage](Path("run", name))
    assert "another config" in lehr.refuses("train", "data=triples", released, "model.p=2", "run_dir=run")
    assert f"warning: run/{name} is" in lehr("resume", "run", released).err
    assert_same_run(Path("alone"), Path("run"))
    assert record()["data"] == record("alone")["data"] and lehr("predict", "run", "head=e1", "relation=r0").out


def test_a_config_that_no_checkpoint_holds_comes_back_from_the_runs_own_command(lehr, tiny):
    with stopping_at(9):
        lehr("train", *tiny, code=143)
    for path in Path("run/checkpoints").iterdir():
        torch.save(torch.load(path), path)
    DAMAGES["halved"](Path("run/config.yaml"))
    for command in (("resume", "run"), ("train", *tiny, "model.p=2")):
        assert "repeat the command that started the run: lehr train data=triples" in lehr.refuses(*command)
    assert "at step 9" in lehr("train", *tiny).err and json.loads(Path("run/run.json").read_text())["step"] == 12
