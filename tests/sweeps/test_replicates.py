"""Searches whose trials are several runs."""

import os
import signal
import statistics
import subprocess
from pathlib import Path

import optuna
import pytest
import yaml

from lehr.config import Catalog
from lehr.errors import InputError
from lehr.storage.study import Trial, open_storage
from lehr.sweeps.jobs import Outcome
from lehr.sweeps.replicates import TrialJobs
from lehr.sweeps.space import Space
from lehr.sweeps.wandb_file import wandb_sweep_file
from support import LEHR, config, record, wait_for

SEARCH = ["sweep.sampler=random", "optimizer.lr=tag(log,interval(1e-4,0.3))"]


def trials():
    return optuna.load_study(study_name="lehr", storage=open_storage("run/study.journal")).trials


def runs_of(trial, count):
    return [path for number in range(count) if (path := Path(f"run/{trial.number * count + number:03}")).exists()]


def mean_of(runs):
    return pytest.approx(statistics.mean(record(run)["metrics"]["val/mrr"] for run in runs))


def test_a_trials_other_runs_wait_for_its_first_and_all_count():
    drawn = ((Trial("", "", number, None, False), [f"lr={number}"]) for number in range(3))
    jobs = TrialJobs(drawn, [["seed=0"], ["seed=1"], ["seed=2"]])
    assert [number for number, _, _ in jobs] == [0, 3, 6]
    assert jobs.ended(0, Outcome("pruned")).status == "pruned" and not list(jobs)
    assert jobs.ended(6, Outcome("finished", [1.0])) is jobs.ended(3, Outcome("finished", [9.0])) is None
    assert [job[:2] for job in jobs][:3] == [(7, ["lr=2", "seed=1"]), (8, ["lr=2", "seed=2"]), (4, ["lr=1", "seed=1"])]
    assert jobs.ended(8, Outcome("finished", [2.0])) is jobs.ended(4, Outcome("failed")) is None
    assert jobs.ended(7, Outcome("finished", [6.0])).values == [3.0]
    assert jobs.ended(5, Outcome("finished", [9.0])) == Outcome("failed")


@pytest.mark.slow
def test_a_killed_search_over_seeds_resumes_prunes_and_agrees_with_its_report(lehr, tiny):
    search = [*tiny, *SEARCH, "sweep.trials=5", "sweep.seeds=2", "sweep.startup_trials=1", "seed=5"]
    sweep = subprocess.Popen([*LEHR, "train", "-m", *search], start_new_session=True)
    try:
        wait_for(lambda: Path("run/001/config.yaml").exists() or sweep.poll() is not None)
    finally:
        os.killpg(sweep.pid, signal.SIGKILL)
        sweep.wait()
    first = Path("run/000/train.log").read_text()
    assert "another sweep" in lehr.refuses("resume", "run", "sweep.seeds=3")
    lehr("resume", "run", "launcher.n_jobs=1")
    assert Path("run/000/train.log").read_text() == first
    complete, pruned = ([each for each in trials() if each.state.name == state] for state in ("COMPLETE", "PRUNED"))
    assert len(complete) > 1 and pruned and len(complete + pruned) == len(trials()) == 5
    assert all([record(run)["status"] for run in runs_of(trial, 2)] == ["pruned"] for trial in pruned)
    for trial in complete:
        assert [config(run)["seed"] for run in runs_of(trial, 2)] == [5, 6]
        assert trial.value == mean_of(runs_of(trial, 2))
    best, groups = max(complete, key=lambda trial: trial.value), lehr("report", "run", "--json").json()
    assert [group["n"] for group in groups] == [2] * len(complete)
    assert groups[0]["runs"] == list(map(str, runs_of(best, 2)))
    assert yaml.safe_load(Path("run/optimization_results.yaml").read_text())["best_value"] == best.value
    preset, its = yaml.safe_load(Path("run/conf/experiment/best.yaml").read_text()), config(runs_of(best, 2)[0])
    assert (float(preset["optimizer"]["lr"]), int(preset["seed"])) == (its["optimizer"]["lr"], 5)


@pytest.mark.slow
def test_side_by_side_and_with_hydras_keys_a_trial_runs_every_fold_and_seed(lehr, tiny):
    search = [SEARCH[1], "hydra/sweeper=lehr", "hydra.sweeper.n_trials=1", "launcher.n_jobs=2", "sweep.seeds=2"]
    lehr("train", "-m", *tiny, *search, "data.folds=2", "data.fold=range(2)")
    (trial,) = trials()
    pairs = [(config(run)["seed"], config(run)["data"]["fold"]) for run in runs_of(trial, 4)]
    assert pairs == [(0, 0), (0, 1), (1, 0), (1, 1)] and list(trial.params) == ["optimizer.lr"]
    assert trial.value == mean_of(runs_of(trial, 4))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model.p=1,2 sweep.seeds=3", r"seed=range\(3\)"),
        ("sweep=transe sweep.seeds=2 seed=0,1", "seed cannot vary"),
        ("sweep=transe sweep.seeds=0", "sweep.seeds=0"),
        ("sweep=transe data.folds=3 data.fold=interval(0,2)", "holds no folds"),
        ("sweep=transe sweep.seeds=2", "a W&B sweep"),
    ],
)
def test_what_cannot_take_a_mean_is_refused(arguments, expected):
    with pytest.raises(InputError, match=expected):
        wandb_sweep_file(Space.of(arguments.split(), Catalog()), Catalog())
