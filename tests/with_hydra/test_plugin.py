"""`hydra/sweeper=lehr`, in an application that knows nothing of Lehr."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import optuna
import psutil
import pytest
import yaml

from support import wait_for

APPLICATION = """
import os, sys, time
import hydra
from hydra.core.hydra_config import HydraConfig

class Shift:
    by = 2

def extend(config, trial):
    trial.suggest_int("y", 5, 9)

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    number = HydraConfig.get().job.get("num")
    with open(os.path.join(hydra.utils.get_original_cwd(), "calls"), "a") as calls:
        print(number, config.x, config.y, os.getpid(), file=calls)
    while number == config.waits and not os.path.exists("go"):
        time.sleep(0.02)
    if number == config.dies:
        os.kill(os.getpid(), 9)
    if number == config.raises:
        raise ValueError(config.fault)
    if number == config.exits:
        sys.exit(3)
    value = (config.x - hydra.utils.get_class("__main__.Shift").by if config.in_main else config.x - 2) ** 2 + config.y
    return {"one": value, "two": (value, config.x), "text": "done", "none": float("nan")}[config.returns]

main()
print("after", sorted(name for name in sys.modules if name.partition(".")[0] in ("lehr", "optuna", "torch")))
"""
SEARCH = ["-m", "hydra/sweeper=lehr", "hydra.sweep.dir=sweep", "hydra.sweeper.sampler.seed=1"]
RANGE = "x=interval(-5,5)"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def application(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:pw@localhost/db")
    Path("app.py").write_text(APPLICATION)
    Path("conf").mkdir()
    configure()


def configure(**sweeper):
    config = {"x": 0, "y": 0, "returns": "one", "in_main": False} | dict.fromkeys(
        ("waits", "dies", "raises", "exits"), -1
    )
    config["fault"] = "no good: ${oc.env:DATABASE_URL}"
    Path("conf/config.yaml").write_text(yaml.safe_dump(config | ({"hydra": {"sweeper": sweeper}} if sweeper else {})))


def run(*arguments, code=0):
    done = subprocess.run([sys.executable, "app.py", *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def calls():
    return [line.split() for line in Path("calls").read_text().splitlines()] if Path("calls").exists() else []


def trials(folder="sweep"):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(f"{folder}/study.journal"))
    return optuna.load_study(study_name="lehr", storage=storage).trials


def states():
    return "".join(trial.state.name[0] for trial in trials())


def results(folder="sweep"):
    return yaml.safe_load(Path(folder, "optimization_results.yaml").read_text())


def test_an_application_that_does_not_ask_is_as_it_was():
    assert "after []" in run() and "after []" in run("-m", "x=1,2")
    assert "lehr" not in run("--cfg", "all").replace(str(Path.cwd()), "") and "lehr" not in run(
        "--info", "searchpath"
    ).replace(str(Path.cwd()), "")


def test_it_finds_the_least_of_a_parabola():
    configure(n_trials=40, params={"x": "interval(-5, 5)", "y": "choice(3, 0, 1)"})
    out = run(*SEARCH, "in_main=true", "hydra.job.chdir=true")
    best = results()
    assert best["best_params"] == {"x": pytest.approx(2, abs=0.3), "y": 0} and out.count("after [") == 1
    assert best["best_value"] == (best["best_params"]["x"] - 2) ** 2 and states() == "C" * 40
    assert [float(x) for _, x, *_ in calls()] == [trial.params["x"] for trial in trials()]


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_dead_job_and_a_failed_one_cost_only_themselves(launcher):
    arguments = [RANGE, "dies=1", "raises=2", "exits=4", "hydra.sweeper.n_trials=5", "hydra.sweeper.n_jobs=2"]
    out = run(*SEARCH, *arguments, f"hydra/launcher={launcher}", *["hydra.launcher.n_jobs=2"] * (launcher == "joblib"))
    assert states() == "CFFCF" and "me:pw" not in out and "3 of the trials failed" in out
    assert json.loads(Path("sweep/sweep.json").read_text())["errors"]["2"] == "ValueError: no good: <env DATABASE_URL>"


@pytest.mark.parametrize(("number", "launcher"), [(9, "basic"), (15, "basic"), (2, "basic"), (15, "joblib")])
def test_a_stopped_search_goes_on_as_an_unbroken_one(number, launcher):
    arguments = [*SEARCH, RANGE, "waits=3", "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.n_startup_trials=2"]
    arguments += ["hydra.sweeper.n_jobs=1", f"hydra/launcher={launcher}"]
    process = subprocess.Popen([sys.executable, "app.py", *arguments], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: len(calls()) == 4)
    worker = psutil.Process(int(calls()[-1][-1]))
    process.send_signal(number)
    wait_for(lambda: not worker.is_running() or worker.status() == "zombie")
    err = process.communicate(timeout=60)[1]
    assert number == signal.SIGKILL or (process.returncode == 128 + number and "hydra.sweep.dir=" in err)
    Path("go").touch()
    run(*arguments)
    assert [number for number, *_ in calls()] == list("0123345")
    run(*arguments, "hydra.sweep.dir=alone")
    assert [trial.params for trial in trials()] == [trial.params for trial in trials("alone")]
    assert "holds another sweep" in run(*arguments, "y=1", code=2)


def test_trials_side_by_side_get_a_gpu_each(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    Path("app.py").write_text(APPLICATION.replace("config.y, os", 'os.environ["CUDA_VISIBLE_DEVICES"], os'))
    run(*SEARCH, RANGE, "+trainer.devices=1", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=2")
    assert {number: gpu for number, _, gpu, _ in calls()} == {"0": "4", "1": "6"}


def test_without_flock_a_search_that_died_on_another_node_goes_on():
    no_flock = """
import errno, fcntl, lehr.files.locks

def refuse(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")

fcntl.flock, lehr.files.locks.LEASE_SECONDS = refuse, 2
"""
    Path("app.py").write_text(no_flock + APPLICATION)
    arguments = [*SEARCH, RANGE, "waits=1", "hydra.sweeper.n_trials=2"]
    process = subprocess.Popen([sys.executable, "app.py", *arguments], start_new_session=True)
    wait_for(lambda: len(calls()) == 2 or process.poll() is not None)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    leases = list(Path("sweep").rglob("*.lease"))
    assert len(leases) == 2  # the sweep's and the trial's
    for lease in leases:
        lease.write_text(lease.read_text().replace(socket.gethostname(), "another-node"))
    Path("sweep/study.lock.lease").write_text(leases[0].read_text())
    Path("go").touch()
    run(*arguments)
    assert states() == "CC"


def test_a_database_resumes_a_study_from_any_folder():
    shared = [
        RANGE,
        "hydra.sweeper.storage=sqlite:///study.db",
        "hydra.sweeper.study_name=mine",
        "hydra.job.chdir=true",
    ]
    run(*SEARCH, *shared, "hydra.sweeper.n_trials=2")
    run(*SEARCH, *shared, "hydra.sweeper.n_trials=5", "hydra.sweep.dir=later")
    assert len(optuna.load_study(study_name="mine", storage="sqlite:///study.db").trials) == len(calls()) == 5
    assert "made to minimize" in run(*SEARCH, *shared, "hydra.sweeper.direction=maximize", code=2)


def test_the_other_keys_of_the_optuna_plugin():
    space = {"x": {"type": "float", "low": 0, "high": 3, "step": 1.5}, "y": {"type": "int", "low": 0, "high": 1}}
    configure(search_space=space, direction=["minimize", "maximize"])
    run(*SEARCH, "hydra/sweeper/sampler=grid", "returns=two")
    assert sorted((float(x), int(y)) for _, x, y, _ in calls()) == [(x, y) for x in (0, 1.5, 3) for y in (0, 1)]
    assert sorted(each["values"] for each in results()["solutions"]) == [[0.25, 1.5], [1, 3]]
    configure(custom_search_space="__main__.extend", direction="maximize", n_trials=3)
    run(*SEARCH, "hydra/sweeper/sampler=random", "hydra.sweep.dir=custom")
    assert results("custom")["best_value"] == 4 + max(int(y) for *_, y, _ in calls()[6:]) >= 9


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        ("", 2, "a key that varies"),
        (f"{RANGE} +hydra.sweeper.n_trails=2", 2, "Did you mean hydra.sweeper.n_trials"),
        (f"{RANGE} hydra.sweeper.direction=up", 2, "'minimize' or 'maximize'"),
        (f"{RANGE} +hydra.sweeper.sampler.sead=1", 2, "sead"),
        (f"{RANGE} hydra/sweeper/sampler=grid", 2, "a grid cannot hold an interval"),
        ("z=1,2", 1, "Could not override 'z'"),
        (f"{RANGE} returns=text hydra.sweeper.n_trials=1", 1, "returned 'done', and the search needs a number"),
        (f"{RANGE} returns=none hydra.sweeper.n_trials=1", 1, "no trial gave a result"),
        (f"{RANGE} dies=0 hydra.sweeper.max_failure_rate=0", 1, "max_failure_rate"),
    ],
)
def test_a_mistake_is_named(arguments, code, expected):
    out = run(*SEARCH, *arguments.split(), code=code)
    assert expected in out and "Traceback" not in out and len(calls()) <= 1


def test_a_script_that_is_not_the_command_runs_its_trials_itself():
    arguments = ["app.py", *SEARCH, RANGE, "hydra.sweeper.n_trials=2"]
    script = (
        f"import runpy, sys; sys.argv = {arguments}; runpy.run_path({os.path.abspath('app.py')!r}, run_name='__main__')"  # noqa: PTH100
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert states() == "CC" and "in this process" in done.stdout
