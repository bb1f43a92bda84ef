from pathlib import Path

import pytest

from lehr.config import Catalog, compose
from lehr.errors import InputError
from lehr.training.plan import check

pytestmark = pytest.mark.usefixtures("undrawn")


def composed(*arguments, folders=()):
    return compose(arguments, Catalog(folders))


def own_file(name, text):
    path = Path("mine", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return ["mine"]


def test_no_arguments_mean_transe():
    assert composed() == composed("model=transe")


def test_the_command_line_beats_the_preset_which_beats_the_models_file():
    assert composed()["model"]["dim"] == 128
    assert composed("experiment=transe_umls")["model"]["dim"] == 100
    assert composed("model.dim=7", "experiment=transe_umls")["model"]["dim"] == 7
    assert composed("data=wn18rr", "experiment=transe_umls")["data"]["name"] == "wn18rr"


def test_another_data_option_changes_the_data_alone():
    assert composed("data=fb15k237") | {"data": None} == composed() | {"data": None}


def test_another_optimizer_does_not_keep_the_replaced_ones_keys():
    folders = own_file("experiment/x.yaml", "# @package _global_\noptimizer: {betas: [0.5, 0.6], lr: 0.3}")
    optimizer = composed("experiment=x", "optimizer=sgd", folders=folders)["optimizer"]
    assert "betas" not in optimizer and optimizer["lr"] == 0.3


@pytest.mark.slow
def test_a_schedule_can_be_added_replaced_and_removed():
    folders = own_file(
        "experiment/x.yaml",
        "# @package _global_\ndefaults:\n  - /schedule@schedules.margin: sigmoid\n  - _self_\n"
        "schedules: {margin: {center_step: 9}}",
    )
    assert composed("schedule@schedules.margin=linear")["schedules"]["margin"]["start"] == 6
    replaced = composed("experiment=x", "schedule@schedules.margin=linear", folders=folders)["schedules"]["margin"]
    assert replaced.keys() == {"_target_", "start", "finish", "total_steps"}
    assert "margin" not in composed("experiment=x", "~schedule@schedules.margin", folders=folders)["schedules"]


def test_the_learning_rate_takes_effect_or_is_refused():
    schedule = composed("schedule@schedules.lr=cyclical", "optimizer.lr=0.3")["schedules"]["lr"]
    assert (schedule["low"], schedule["high"]) == (0.03, 0.3)
    with pytest.raises(InputError, match=r"optimizer\.lr would do nothing"):
        composed("schedule@schedules.lr=cyclical", "optimizer.lr=0.3", "schedules.lr.low=0", "schedules.lr.high=1")


@pytest.mark.parametrize("path", ["a b/c,d.tsv", "lr=0.1/[x](y).csv", "données/é.tsv", "007", "1e3"])
def test_paths_are_taken_as_typed(path):
    config = composed("data=triples", f"data.path={path}", f"run_dir={path}")
    assert config["data"]["path"] == config["run_dir"] == path


@pytest.mark.parametrize(
    ("defaults", "advice", "mended"),
    [
        ("override /data: umls", "leave the word out", "/data: umls"),
        ("override /data: umls, /optimizer: adam", "leave the word out", "/data: umls, /optimizer: adam"),
        ("transe, /data: umls", "`- override /data: umls`", "transe, override /data: umls"),
    ],
)
def test_a_models_file_is_told_whether_its_choice_of_data_needs_override(defaults, advice, mended):
    text = "# @package _global_\ndefaults: [{}]\nmodel:\n  _target_: lehr.tasks.graph.TransE"
    with pytest.raises(InputError, match=advice):
        composed("model=x", folders=own_file("model/x.yaml", text.format(defaults)))
    assert composed("model=x", folders=own_file("model/x.yaml", text.format(mended)))["data"]["name"] == "umls"


def test_a_users_file_wins_over_the_built_in_one():
    folders = own_file("optimizer/adam.yaml", "_target_: lehr.core.optimizers.Adam\nlr: 1\neps: 0.5")
    assert composed(folders=folders)["optimizer"]["eps"] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        f"{'schedule@schedules.lr' if group == 'schedule' else group}={option}"
        for group in ("model", "experiment", "optimizer", "schedule", "trainer", "callbacks", "logger", "debug")
        for option in Catalog().options(group)
    ],
)
def test_every_option_is_valid_and_lists_every_key(choice):
    config = composed(choice)
    checked = check(config, Catalog()).as_config()
    for section in ("model", "data", "optimizer", "trainer", "logger"):
        assert checked[section].keys() == config[section].keys()
