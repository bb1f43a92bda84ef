"""What users' own code stored. Beside each run lies its log when the release that stored it left it alone."""

import shutil

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from released.freeze import HERE
from released.plain_runs import END, PLAIN, RUNS, STOP, fit_under_a_stock_trainer, search_in_an_application
from released.test_interrupted import repeatable
from support import record


def assert_ends_as_it_would_have():
    assert (record()["status"], record()["step"]) == ("finished", END)
    for line, unbroken in zip(repeatable("run/metrics.jsonl"), repeatable("run/unbroken.jsonl"), strict=True):
        assert line == pytest.approx(unbroken, rel=1e-3, abs=1e-5)  # another CPU rounds otherwise


@pytest.mark.parametrize("name", RUNS)
def test_a_plain_module_with_instruments(lehr, name):
    shutil.copytree(HERE / "plain" / name, "run")
    assert f"at step {STOP}" in lehr("resume", "run", "-cd", PLAIN).err
    assert_ends_as_it_would_have()


def test_a_run_of_a_stock_trainer():
    shutil.copytree(HERE / "plain/stock_trainer", "run")
    assert len(repeatable("run/metrics.jsonl")) < len(repeatable("run/unbroken.jsonl"))
    fit_under_a_stock_trainer("run")
    assert_ends_as_it_would_have()


def trials():
    study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend("run/study.journal")))
    return [(*trial.params.values(), trial.value) for trial in study.trials]


@pytest.mark.slow
def test_a_search_in_a_hydra_application_takes_more_trials():
    shutil.copytree(HERE / "plain/application", "run")
    before = trials()
    search_in_an_application("run", trials=3)
    assert len(before) == 2 and trials()[:2] == before and len(trials()) == 3
    assert all(value == (x - 2) ** 2 for x, value in trials())
