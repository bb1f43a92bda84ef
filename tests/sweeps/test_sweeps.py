import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
import yaml

from lehr.config import Catalog, compose
from lehr.config.composition import as_preset
from lehr.processes import Worker
from lehr.storage.folder import defining
from lehr.sweeps.search import Search
from lehr.sweeps.space import Dimension, Space, job_config
from lehr.sweeps.training import TrainingSweeper
from lehr.sweeps.training_jobs import run_job
from lehr.testing import assert_same_run
from lehr.training.plan import check
from support import LEHR, checkpoint, config, logged, needs_data, record, wait_for, wandb_leet, write_graph

SLOW = ["trainer.max_steps=400", "trainer.val_check_interval=50", "trainer.log_every_n_steps=50"]

pytestmark = pytest.mark.slow


def statuses(sweep="run"):
    return [record(path.parent)["status"] for path in sorted(Path(sweep).glob("*/run.json"))]


def has_checkpoint(number):
    return Path(f"run/{number:03}/checkpoints/last.ckpt").exists()


def process_of(number, sweep):
    lock = str(Path(f"run/{number:03}/.lock").absolute())
    return next(c for c in psutil.Process(sweep.pid).children(True) if lock in [f.path for f in c.open_files()])


def trials():
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("run/study.journal"))
    return optuna.load_study(study_name="lehr", storage=storage).trials


def test_a_choice_that_is_listed_twice_does_not_shift_the_others():
    space = Space.of(["sweep.sampler=random", "sweep.trials=2", "model.dim=8,8,16"], Catalog())
    assert Search(space.search, space.dimensions).arguments({"model.dim": 16}) == ["model.dim=16"]


def test_the_grammar_of_sweeps():
    space = Space.of(
        ["seed=range(2)", "optimizer=glob(ada*m)", "optimizer.betas=[0.5,0.9],[0,0]", "model.p=1"], Catalog()
    )
    assert space.grid()[:2] == [["seed=0", "optimizer=adam", f"optimizer.betas={b}"] for b in ("[0.5,0.9]", "[0,0]")]
    space = Space.of(["sweep=transe", "model.dim=8", "model.negatives=range(2,9,3)"], Catalog())
    assert "model.dim" not in space.dimensions and space.dimensions["model.negatives"] == Dimension(None, 2, 8, step=3)
    assert space.dimensions["optimizer.lr"] == Dimension(None, 0.0005, 0.05, is_log=True)


@pytest.mark.parametrize("preset", Catalog().options("sweep"))
def test_every_preset_is_valid_at_all_its_extremes(preset):
    space = Space.of([f"sweep={preset}"], Catalog())
    for own in space.samples_to_check():
        assert check(job_config([*space.shared, *own], Catalog()), Catalog()).name == space.config["name"]


@pytest.mark.parametrize(
    "arguments",
    [
        "experiment=transe_wn18rr optimizer=sgd schedule@schedules.margin=cyclical model.dim=9",
        "model=trajectory ~schedule@schedules.kl_weight schedule@schedules.lr=linear data=eth_ucy",
        "model=vq_transformer optimizer=adagrad first_stage.optimizer.lr=0.1",
    ],
)
def test_a_written_preset_composes_to_the_same_run(arguments):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/best.yaml").write_text(as_preset(arguments.split(), Catalog()))
    plans = [
        check(compose(a, c), c) for a, c in ((arguments.split(), Catalog()), (["experiment=best"], Catalog(["mine"])))
    ]
    assert defining(plans[0].as_config()) == defining(plans[1].as_config())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-m seed=0,1 model.dim=8,-1", "model.dim=-1"),
        ("-m data.path=graph.tsv,nowhere.tsv", "nowhere.tsv"),
        ("-m model.margin=interval(1,2)", "a grid cannot hold an interval"),
        ("-m sweep=transe model.margin=interval(-1,2)", "model.margin=-1"),
        ("-m sweep=transe sweep.trails=3", "sweep.trials"),
        ("-m seed=0,1 launcher.n_jobs=0", "launcher.n_jobs=0"),
        ("-m seed=0,1 launcher=slurm launcher.partiton=x", "launcher.partition"),
        ("seed=0,1", "Add -m"),
        ("sweep=transe", "Add -m"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(lehr, tiny, arguments, expected):
    assert expected in lehr.refuses("train", *tiny, *arguments.split())


@needs_data("umls")
def test_a_grid_records_its_failures_and_goes_on(lehr):
    arguments = ["data=umls", "seed=0,1,2", "-m", "optimizer.lr=0.01,1e38", "trainer.max_steps=20", "run_dir=run"]
    result = lehr("train", *arguments, code=1)
    assert statuses() == ["finished", "failed"] * 3 and "3 failed" in result.out and "val/mrr" in result.out
    (group,) = lehr("report", "run", "--json").json()
    figures = [record(f"run/{number:03}")["metrics"]["test/mrr"] for number in (0, 2, 4)]
    assert group["n"] == 3 and group["metrics"]["test/mrr"]["mean"] == pytest.approx(statistics.mean(figures))
    wandb_runs = [json.loads(wandb_leet("summary", path)) for path in Path("run/wandb").glob("offline-run-*")]
    assert sorted(run["exit_code"] for run in wandb_runs) == [0, 0, 0, 1, 1, 1]
    assert {run["config"]["logger"]["group"] for run in wandb_runs} == {"run"}


def test_jobs_side_by_side_equal_runs_alone(lehr, tiny):
    lehr("train", "-m", *tiny, "seed=0,1", "hydra.launcher.n_jobs=2")
    threads = record("run/001")["hardware"]["threads"]
    assert threads == max(1, len(os.sched_getaffinity(0)) // 2)
    lehr("train", *tiny, "seed=1", f"trainer.threads={threads}", "run_dir=alone")
    assert_same_run(Path("alone"), Path("run/001"))
    assert "another sweep" in lehr.refuses("train", "-m", *tiny, "seed=0,1", "model.dim=9")
    assert "holds a sweep" in lehr.refuses("train", *tiny)


def test_a_dead_job_is_recorded_and_an_interrupted_grid_resumes(lehr, tiny):
    sweep = subprocess.Popen([*LEHR, "train", "-m", *tiny, *SLOW, "seed=0,1,2"], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: has_checkpoint(1))
    process_of(1, sweep).kill()
    wait_for(lambda: has_checkpoint(2))
    sweep.terminate()
    assert "lehr resume run" in sweep.communicate(timeout=60)[1] and sweep.returncode == 143
    assert statuses() == ["finished", "failed", "interrupted"] and "SIGKILL" in record("run/001")["error"]
    first = Path("run/000/train.log").read_text()
    lehr("resume", "run")
    assert statuses() == ["finished"] * 3 and Path("run/000/train.log").read_text() == first
    assert "Resuming" in Path("run/002/train.log").read_text()
    lehr("train", *tiny, *SLOW, "seed=2", "run_dir=alone")
    assert_same_run(Path("alone"), Path("run/002"))


def test_a_job_saves_where_terminate_would_kill_it(tiny, monkeypatch):
    """As on Windows, which also has no server to fork from."""
    monkeypatch.setattr("lehr.processes.sys", SimpleNamespace(platform="win32", modules=sys.modules))
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "terminate", multiprocessing.process.BaseProcess.kill)
    endless = ["trainer.max_steps=1000000", "trainer.val_check_interval=1000000"]
    worker = Worker(run_job, TrainingSweeper([*tiny, *endless], Catalog()).job(0, []))
    try:
        wait_for(lambda: (log := Path("run/000/metrics.jsonl")).exists() and "train/loss" in log.read_text(), 300)
        worker.stop()
        worker.process.join(300)
    finally:
        worker.kill()
    assert statuses() == ["interrupted"] and checkpoint("run/000")["global_step"] == record("run/000")["step"] > 0


def test_a_killed_search_resumes_prunes_and_exports_its_best(lehr, tiny):
    search = [*tiny, "sweep=transe", "sweep.trials=9", "sweep.startup_trials=2", "model.loss=margin", "model.margin=2"]
    search += ["trainer.max_steps=40", "trainer.val_check_interval=10"]
    sweep = subprocess.Popen([*LEHR, "train", "-m", *search], start_new_session=True)
    wait_for(lambda: has_checkpoint(3))
    os.killpg(sweep.pid, signal.SIGKILL)
    sweep.wait()
    with Path("run/study.journal").open("a") as journal:
        journal.write('{"op_code": 7, "worker')
    lehr("train", "-m", *search)
    states = [{"COMPLETE": "finished", "PRUNED": "pruned"}[trial.state.name] for trial in trials()]
    assert states == statuses() and len(states) == 9 and "pruned" in states
    assert not logged(f"run/{states.index('pruned'):03}", "test/mrr")
    values = {t.number: t.value for t in trials() if t.state.name == "COMPLETE"}
    assert values == {number: record(f"run/{number:03}")["metrics"]["val/mrr"] for number in values}
    lehr("train", "--config-dir", "run/conf", "experiment=best", "logger=none", "run_dir=again")
    assert_same_run(Path(f"run/{max(values, key=values.get):03}"), Path("again"))
    lehr(*record(f"run/{max(values, key=values.get):03}")["command"][1:], "run_dir=typed")
    assert_same_run(Path("again"), Path("typed"))
    lehr("resume", "run", "sweep.trials=99", "sweep.minutes=1e-9")
    assert len(trials()) == 9


def test_a_sweep_with_a_relative_path_resumes_from_another_directory(lehr, tiny, monkeypatch):
    search = ["data.path=graph.tsv", "sweep.sampler=random", "sweep.trials=1", "model.margin=interval(1,2)"]
    lehr("train", "-m", *tiny, *search)
    home = Path.cwd()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    write_graph(Path("graph.tsv"), seed=1)  # other data of the same name
    lehr("resume", "../run", "sweep.trials=2")
    assert statuses("../run") == ["finished"] * 2 and config("../run/001")["data"]["path"] == str(home / "graph.tsv")


def test_a_sweep_that_moved_with_its_data_resumes(lehr, tiny, monkeypatch):
    home = Path.cwd()
    Path("before").mkdir()
    Path("graph.tsv").rename("before/graph.tsv")
    monkeypatch.chdir("before")
    lehr("train", "-m", *tiny, "data.path=graph.tsv", "sweep.sampler=random", "sweep.trials=1", "model.p=1,2")
    monkeypatch.chdir(home)
    monkeypatch.chdir(Path("before").rename("after"))
    lehr("resume", "run", "sweep.trials=2")
    assert statuses() == ["finished"] * 2 and config("run/001")["data"]["path"] == str(home / "after/graph.tsv")


def test_a_stored_sweep_is_data(lehr, tiny):
    lehr("train", "-m", *tiny, "trainer.max_steps=0")
    stored = json.loads(Path("run/sweep.json").read_text())
    for argument in ("logger.notes=${oc.env:HOME}", "launcher.setup=[ls]"):
        Path("run/sweep.json").write_text(json.dumps(stored | {"arguments": [*stored["arguments"], argument]}))
        assert "type its command again" in lehr.refuses("resume", "run")


def test_a_job_that_submitit_requeues_resumes(lehr, tiny):
    sweep = subprocess.Popen([*LEHR, "train", "-m", *tiny, *SLOW, "seed=3", "hydra/launcher=submitit_local"])
    wait_for(lambda: has_checkpoint(0))
    process_of(0, sweep).send_signal(signal.SIGUSR2)
    assert sweep.wait(timeout=180) == 0 and "Resuming" in Path("run/000/train.log").read_text()
    lehr("train", *tiny, *SLOW, "seed=3", "run_dir=alone")
    assert_same_run(Path("alone"), Path("run/000"))


@pytest.mark.parametrize("form", ["${args_no_hyphens}", "${args}"])
def test_the_wandb_agent_runs_the_written_sweep(lehr, tiny, monkeypatch, form):
    from wandb.wandb_agent import Agent

    fixed = [argument for argument in tiny if not argument.startswith(("model.", "logger", "run_dir"))]
    definition = yaml.safe_load(lehr("wandb-sweep", "sweep=transe", *fixed).out)
    assert definition["metric"] == {"name": "val/mrr", "goal": "maximize"} and definition["method"] == "bayes"
    assert definition["parameters"]["optimizer.lr"] == {
        "distribution": "log_uniform_values",
        "min": 0.0005,
        "max": 0.05,
    }
    assert definition["parameters"]["model.dim"] == {"values": [32, 64, 128]}
    for name in ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH"):
        monkeypatch.setenv(name, "sweep1")
    monkeypatch.setenv("PATH", f"{Path(LEHR[0]).parent}:{os.environ['PATH']}")
    agent = Agent.__new__(Agent)  # its constructor would call the service
    vars(agent).update(_in_jupyter=False, _function=None, _forward_signals=False, _run_processes={})
    agent._sweep_command = [*definition["command"][:-1], form]
    values = {
        "model": "transe",
        "model.dim": 32,
        "optimizer.lr": 1e-05,
        "model.init_range": None,
        "model.reciprocal": True,
    }
    agent._command_run(
        {"run_id": "abc123", "program": definition["program"], "args": {k: {"value": v} for k, v in values.items()}}
    )
    assert agent._run_processes["abc123"].wait() == 0
    (run,) = Path("runs/transe").iterdir()
    config = json.loads(wandb_leet("summary", *run.glob("wandb/offline-run-*-abc123")))["config"]
    assert record(run)["id"] == "abc123" and config["optimizer"]["lr"] == 1e-5
    assert [config["model_config"][key] for key in ("dim", "init_range", "reciprocal")] == [32, None, True]
