"""Paths, names and lists keep what was typed."""

import os
import shutil
from pathlib import Path

import pytest

from lehr.config import Catalog, compose
from lehr.config.overrides import Override, structure
from lehr.testing import assert_same_run, stopping_at
from support import config, record, write_graph

ODD = "${oc.env:HOME}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "folder"), [(f"r/{ODD}", f"r/{ODD}"), ("r/\\${seed}", "r/${seed}"), ("r/${seed}", "r/0")]
)
def test_a_run_goes_where_it_was_told(lehr, tiny, typed, folder):
    assert ("taken as typed" in lehr("train", *tiny, f"run_dir={typed}").err) == (ODD in typed)
    assert [path.parent for path in Path().rglob("run.json")] == [Path(folder)]
    assert "has finished" in lehr("train", *tiny, f"run_dir={folder}").err and lehr("eval", folder).out


@pytest.mark.slow
def test_a_run_and_its_data_may_move_to_a_folder_that_looks_like_an_interpolation(lehr, tiny):
    lehr("train", *tiny, "run_dir=alone")
    with stopping_at(6):
        lehr("train", *tiny, code=143)
    Path(ODD).mkdir()
    run, data = (shutil.move(name, ODD) for name in ("run", "graph.tsv"))
    lehr("resume", run, f"data.path={data}")
    assert_same_run(Path("alone"), Path(run))
    lehr("resume", run, "trainer.max_steps=14")
    assert config(run)["data"]["path"] == str(Path(data).absolute()) and record(run)["step"] == 14
    assert lehr("eval", run).out and lehr("predict", run, "head=e1", "relation=r0").out


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["hydra.job.chdir=true"], ["-m", "seed=1,2"]])
def test_the_working_directory_may_look_like_an_interpolation(lehr, tiny, monkeypatch, more):
    Path("a${b}").mkdir()
    monkeypatch.chdir("a${b}")
    lehr("train", *tiny, f"data.path={write_graph(Path('graph.tsv').absolute())}", *more)
    run = "run/000" if "-m" in more else "run"
    assert record(run)["status"] == "finished" and lehr("eval", run).out


def test_a_stored_path_never_reads_the_environment(lehr, tiny, monkeypatch):
    lehr("train", *tiny)
    monkeypatch.setenv("PLACE", os.fspath(Path.cwd()))
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace(os.fspath(Path.cwd()), "${oc.env:PLACE}"))
    assert "${oc.env:PLACE}/graph.tsv" in lehr.refuses("resume", "run", "trainer.max_steps=14")


@pytest.mark.slow
def test_a_name_may_have_quotes(lehr, tiny):
    path = Path("graph.tsv")
    path.write_text(path.read_text().replace("e1\t", '"q"\t').replace("e1\n", '"q"\n'))
    lehr("train", *tiny, "data.quoting=false")
    ask = lambda head: lehr("predict", "run", f"head={head}", "relation=r0").out  # noqa: E731
    assert ask('"q"') == ask("'\"q\"'") != ask("e2") == ask('"e2"')


def test_text_that_begins_and_ends_with_two_quotations_keeps_them():
    assert Override.parse('text="Yes," she said, "[MASK]."').text == '"Yes," she said, "[MASK]."'


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[=1+1,東京]", ["=1+1", "東京"]),
        ("[a b, 'c,d', 3, é:1, [ü]]", ["a b", "c,d", 3, "é:1", ["ü"]]),
        ("{train:訓練,val:2}", {"train": "訓練", "val": 2}),
        ("[MASK] is here", None),
        ("東京", None),
    ],
)
def test_items_need_no_quotes(text, value):
    assert structure(text) == value


@pytest.mark.slow
def test_a_list_is_a_list_only_where_one_is_wanted(lehr, tiny):
    lehr("train", *tiny, "logger=wandb", "logger.tags=[=1+1,東京]", "logger.group=[東京]")
    assert (config()["logger"]["tags"], config()["logger"]["group"]) == (["=1+1", "東京"], "[東京]")
    assert compose(["name=[東京]"], Catalog())["name"] == "[東京]"
