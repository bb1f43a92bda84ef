"""An extended run's schedules."""

import shutil
from pathlib import Path

import pytest
import yaml

import plain_modules as plain
from lehr.testing import assert_same_run, stopping_at
from support import checkpoint, config, logged, record, write

LONGER = ["resume", "run", "trainer.max_steps=24"]

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


@pytest.fixture
def finished(lehr, tiny):
    lehr("train", *tiny, "optimizer.lr=0.1", "schedule@schedules.lr=linear", "schedules.lr.finish=0")


def rates(steps=(14, 18, 22)):
    return [logged(key="schedule/lr")[step] for step in steps]


def test_a_rate_that_has_fallen_to_zero_is_stretched_and_the_change_is_recorded(lehr, finished):
    before = checkpoint()["state_dict"]["entities.weight"]
    assert "stretched" in lehr(*LONGER).err
    assert rates() == pytest.approx([0.1 * (1 - step / 24) for step in (14, 18, 22)])
    assert not checkpoint()["state_dict"]["entities.weight"].equal(before)
    (change,) = record()["changes"]
    assert change["step"] == 12 and config()["schedules"]["lr"]["total_steps"] == 24
    assert change["keys"] == {"trainer.max_steps": [12, 24], "schedules.lr.total_steps": [12, 24]}


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (["schedules.lr.total_steps=20"], [0.03, 0.01, 0]),
        (["schedule@schedules.lr=constant", "optimizer.lr=0.02"], [0.02] * 3),
        (["optimizer.lr=0.24"], [0.1, 0.06, 0.02]),
        (["schedules.lr.total_steps=12"], [0, 0, 0]),
    ],
)
def test_a_schedule_is_stretched_or_replaced_as_asked(lehr, finished, more, expected):
    said = lehr(*LONGER, *more).err
    assert rates() == pytest.approx(expected) and ("stays at 0" in said) == (expected[-1] == 0)
    assert checkpoint()["optimizer_states"][0]["param_groups"][0]["lr"] <= expected[-1]


def test_a_kill_just_after_the_change_does_not_undo_it(lehr, finished):
    shutil.copytree("run", "alone")
    lehr("resume", "alone", "trainer.max_steps=24", "schedule@schedules.lr=constant")
    with stopping_at(13, crash=True):
        lehr(*LONGER, "schedule@schedules.lr=constant")
    assert "warning" not in lehr("resume", "run").err and len(record()["changes"]) == 1
    assert_same_run(Path("alone"), Path("run"))


def test_a_schedule_changes_only_with_a_higher_limit(lehr, finished):
    assert "trainer.max_steps=N" in lehr.refuses("resume", "run", "schedule@schedules.lr=constant")
    assert "cannot lose schedules.lr" in lehr.refuses(*LONGER, "~schedule@schedules.lr")
    assert "model.margin is" in lehr.refuses(*LONGER, "model.margin=1")
    assert "changes" not in record()


def test_a_schedule_that_ends_above_zero_stays_there_unless_it_is_stretched(lehr, tiny):
    lehr("train", *tiny, "schedule@schedules.margin=linear", "schedules.margin.start=6", "schedules.margin.finish=3")
    assert "schedules.margin.total_steps=null" in lehr("resume", "run", "trainer.max_steps=16").err
    lehr(*LONGER, "schedules.margin.total_steps=null")
    assert [logged(key="schedule/margin")[step] for step in (14, 20)] == [3, 6 - 3 * 20 / 24]


@pytest.fixture
def mine():
    write("conf/model/mine.yaml", yaml.safe_dump(plain.own(plain.Classifier, lr=0.06)))
    write("conf/data/mine.yaml", yaml.safe_dump(plain.own(plain.Data)))
    return ["-cd", "conf", "model=mine", "data=mine", "logger=none", "trainer.log_every_n_steps=1", "run_dir=run"]


def test_a_plain_modules_schedule_is_stretched_to_its_new_epochs_across_a_kill(lehr, mine):
    lehr("train", *mine, "trainer.max_epochs=2", "schedule@schedules.lr=linear", "schedules.lr.finish=0")
    with stopping_at(7, crash=True):
        lehr("resume", "run", "-cd", "conf", "trainer.max_epochs=4")
    assert "warning" not in lehr("resume", "run", "-cd", "conf").err
    assert rates((3, 8, 11)) == pytest.approx([0.03, 0.02, 0.005])


def test_a_modules_own_scheduler_that_has_reached_zero_is_named(lehr, mine):
    lehr("train", *mine, "model.scheduler=to_zero", "trainer.max_epochs=1")
    assert "Every learning rate has been 0" in lehr("resume", "run", "-cd", "conf", "trainer.max_epochs=2").err
