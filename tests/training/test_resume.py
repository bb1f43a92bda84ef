import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image

from families import FAMILIES
from lehr.storage.folder import RunFolder
from lehr.testing import assert_same_run, stopping_at
from support import ROOT, checkpoint, logged, record, start_training, wait_for, write_graph, write_rows

ENDLESS = ["trainer.max_steps=1000000", "trainer.val_check_interval=1000000"]

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


def crash(lehr, arguments, step):
    with stopping_at(step, crash=True):
        lehr("train", *arguments)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def alone(lehr, tiny):
    lehr("train", *tiny, "run_dir=alone")
    return Path("alone")


def test_a_line_cut_short_by_a_kill_is_logged_again(lehr, tiny, alone):
    crash(lehr, tiny, step=6)
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "train/lo')
    assert "at step 4" in lehr("resume", "run").err
    assert_same_run(alone, Path("run"))
    assert list(logged(key="train/loss")) == [2, 4, 6, 8, 10, 12]


def test_a_run_killed_before_its_first_checkpoint_starts_again(lehr, tiny, alone):
    crash(lehr, tiny, step=2)
    assert "no checkpoint yet" in lehr.refuses("eval", "run")
    lehr("resume", "run")
    assert_same_run(alone, Path("run"))


def test_a_moved_folder_and_moved_data_still_work(lehr, tiny, alone):
    crash(lehr, tiny, step=6)
    shutil.move("run", "far away, lr=1")
    shutil.move("graph.tsv", "moved.tsv")
    assert "graph.tsv" in lehr.refuses("resume", "far away, lr=1")
    lehr("resume", "far away, lr=1", "data.path=moved.tsv")
    assert_same_run(alone, Path("far away, lr=1"))
    assert not Path("run").exists()


def test_a_finished_run_is_extended(lehr, tiny, alone):
    lehr("train", *tiny, "trainer.max_steps=8")
    lehr("resume", "run", "trainer.max_steps=12")
    assert_same_run(alone, Path("run"))
    assert "is at 12" in lehr.refuses("resume", "run", "trainer.max_steps=5")


def test_extending_past_a_schedules_end_warns(lehr, tiny):
    lehr("train", *tiny, "schedule@schedules.lr=linear")
    assert "schedules.lr ends at step 12" in lehr("resume", "run", "trainer.max_steps=14").err


def test_repeating_a_finished_runs_command_changes_nothing(lehr, tiny):
    lehr("train", *tiny)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "test/mrr" in lehr("train", *tiny).out
    assert {path: path.read_bytes() for path in before} == before


def test_early_stopping_remembers_its_count(lehr, tiny):
    patient = [*tiny, "optimizer.lr=1e-30", "callbacks.early_stopping.patience=3", "trainer.max_steps=100"]
    lehr("train", *patient, "run_dir=alone")
    crash(lehr, patient, step=9)
    lehr("resume", "run")
    assert_same_run(Path("alone"), Path("run"))
    assert record()["step"] == 16


def test_another_config_or_changed_data_is_refused(lehr, tiny):
    crash(lehr, tiny, step=6)
    assert "model.dim is 8 there, and 9 here" in lehr.refuses("train", *tiny, "model.dim=9")
    assert "seed is 0 there, and 1 here" in lehr.refuses("resume", "run", "seed=1")
    write_graph(Path("graph.tsv"), seed=1)
    assert "data has changed" in lehr.refuses("resume", "run")


def test_two_processes_cannot_write_one_run(lehr, tiny):
    with RunFolder("run").locked():
        assert "in use" in lehr.refuses("train", *tiny)


def test_checkpoints_are_saved_by_wall_time(lehr, tiny):
    crash(lehr, [*tiny, "trainer.checkpoint_minutes=1e-9"], step=7)
    assert checkpoint()["global_step"] == 7


@pytest.mark.parametrize(
    ("number", "code", "options"),
    [
        (signal.SIGTERM, 143, []),
        (signal.SIGINT, 130, ["data.num_workers=1"]),
        (signal.SIGTERM, 143, ["trainer.devices=2", "trainer.accelerator=cpu"]),
    ],
)
def test_a_signal_saves_and_says_how_to_resume(lehr, tiny, number, code, options):
    process = start_training(*tiny, *ENDLESS, *options, start_new_session=True)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == code and "lehr resume run" in errors and "Traceback" not in errors
    step = record()["step"]
    assert record()["status"] == "interrupted" and checkpoint()["global_step"] == step > 0
    wait_for(lambda: all(map(has_ended, family)), seconds=20)
    if not options:
        lehr("resume", "run", f"trainer.max_steps={step + 3}")
        lehr("train", *tiny, *ENDLESS, f"trainer.max_steps={step + 3}", "run_dir=alone")
        torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("alone")["state_dict"], rtol=0, atol=0)


def test_a_second_ctrl_c_leaves_at_once():
    script = (
        "import signal\nfrom lehr.signals import deferring_signals\nwith deferring_signals():\n"
        "  for _ in range(3):\n    signal.raise_signal(signal.SIGINT)\n    print('alive', flush=True)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (130, "alive\n")


def test_other_ranks_do_not_outlive_a_killed_rank_zero(tiny):
    process = start_training(*tiny, *ENDLESS, "trainer.devices=2", "trainer.accelerator=cpu")
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=60)
    assert family
    wait_for(lambda: all(map(has_ended, family)), seconds=20)


def test_random_kills():
    command = [sys.executable, ROOT / "experiments/benchmarks/soak.py", "--kills", "3", "trainer.max_steps=48"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.startswith("3 kills"), result.stderr


def test_a_resume_names_what_has_changed_that_could_change_the_result(lehr, tiny, monkeypatch):
    crash(lehr, tiny, step=6)
    monkeypatch.setattr("lehr.training.provenance.version", lambda name: "9" if name[0] in "np" else version(name))
    warned = lehr("resume", "run", "trainer.deterministic=false").err
    assert all(f"{name} was {version(name)} and is 9" in warned for name in ("numpy", "pytorch-lightning"))
    assert "deterministic was True and is False" in warned and "torch was" not in warned


@pytest.mark.parametrize(("key", "condition"), [("sources", "paired"), ("vectors", "vector")])
def test_a_run_resumes_after_the_files_of_its_conditions_have_moved(lehr, tmp_path, key, condition):
    for folder in ("images", "sources"):
        Path(folder).mkdir()
        for number in range(20):
            Image.new("L", (8, 8), 10 * number + len(folder)).save(f"{folder}/{number}.png")
    write_rows("vectors", [(f"{number}.png", number / 2) for number in range(20)])
    arguments = [*FAMILIES["vq_transformer"](tmp_path), "data.path=images", f"data.{key}={key}", "logger=none"]
    with stopping_at(5):
        lehr("train", *arguments, f"model.condition={condition}", "trainer.max_steps=6", "run_dir=run", code=143)
    Path(key).rename("moved")
    lehr("resume", "run", f"data.{key}=moved")
    assert record()["status"] == "finished"
