"""Runs and sweeps on a real Slurm."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lehr.testing import assert_same_run
from support import LEHR, ROOT, checkpoint, config, record, wait_for, write

HELD = """
import os, select, signal
from pathlib import Path
import pytorch_lightning as pl

class Held(pl.Callback):
    "While ./hold exists, a run leaves its process id in its folder, and waits for a signal to stop."
    is_signalled = False

    def on_train_batch_end(self, trainer, *rest):
        if trainer.global_step < 5 or not trainer.is_global_zero or self.is_signalled or not Path("hold").exists():
            return
        signals, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        (mark := Path(trainer.default_root_dir, "held.new")).write_text(str(os.getpid()))
        mark.replace(mark.with_suffix(""))
        while Path("hold").exists() and not self.is_signalled:
            if select.select([signals], [], [], 0.1)[0]:
                self.is_signalled = os.read(signals, 1)[0] in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
"""
SLURM = ["-m", "launcher=slurm", "launcher.cpus_per_task=1", "launcher.mem_gb=1"]

pytestmark = pytest.mark.slow


@pytest.fixture
def held(tiny):
    """Arguments of a run that cannot end before `release`."""
    write("held.py", HELD)
    write("conf/callbacks/held.yaml", "held: {_target_: held.Held}")
    Path("hold").touch()
    length = ["trainer.max_steps=40", "trainer.val_check_interval=20"]
    return ["-cd", "conf", *tiny[:-1], *length, "callbacks=[default,held]", "trainer.accelerator=cpu"]


@pytest.fixture
def script():
    """The one in the manual."""
    write("train.sbatch", re.search(r"```bash\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.S)[1])
    return "train.sbatch"


def process_of(run):
    """Once it is held."""
    wait_for((mark := Path(run, "held")).exists, seconds=300)
    return int(mark.read_text())


def release():
    Path("hold").unlink()


def start(*arguments):
    with Path("sweep.log").open("a") as log:
        return subprocess.Popen([*LEHR, *arguments], stdout=log, stderr=log)


def ends_with(process, code):
    assert process.wait(timeout=300) == code, Path("sweep.log").read_text()


def errors(sweep="run"):
    return json.loads(Path(sweep, "sweep.json").read_text())["errors"]


def saved_by_the_signal(run):
    return Path(run, "train.log").read_text().count("Interrupted and saved at step")


def test_two_nodes_and_one_task_with_two_ranks_make_the_same_run(lehr, tiny, slurm):
    train = [*LEHR, "train", *tiny, "trainer.accelerator=cpu"]
    ddp = [*train, "trainer=ddp"]
    jobs = {
        "nodes": slurm.submit("srun", *train, "run_dir=nodes", options=["-N2", "-n2"]),
        "one_task": slurm.submit("srun", "-n1", *ddp, "run_dir=one_task", options=["-N1", "-n2"]),
    }
    lehr(*ddp[len(LEHR) :], "run_dir=alone")
    for run, job in jobs.items():
        assert slurm.wait(job) == "COMPLETED", Path(f"slurm-{job}.out").read_text()
        assert_same_run(Path("alone"), Path(run))
    assert [config("nodes")["trainer"][key] for key in ("devices", "num_nodes")] == [1, 2]


def test_tasks_with_other_commands_are_runs_of_their_own(tiny, slurm):
    slurm("srun", "-n2", "bash", "-c", '"$@" seed=$SLURM_PROCID run_dir=run$SLURM_PROCID', "-", *LEHR, "train", *tiny)
    assert [(config(run)["seed"], config(run)["trainer"]["devices"]) for run in ("run0", "run1")] == [(0, 1), (1, 1)]


def test_bad_input_ends_every_task(tiny, slurm):
    command = ["srun", "-n2", *LEHR, "train", *tiny, "trainer.devices=3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and "srun started 2" in done.stderr and "rank 0 has ended" in done.stderr
    assert "Traceback" not in done.stderr and not Path("run").exists()


def test_a_shell_and_a_job_that_inherit_sruns_variables_are_alone(slurm):
    write("ask.py", "import sys, lehr.training.srun as s\nopen(sys.argv[1], 'w').write(str(s.has_other_tasks()))")
    first = '[ "$SLURM_PROCID" != 0 ] ||'
    submit = f"{first} sbatch --wait --wrap '{sys.executable} ask.py job'"
    _, terminal = ends = pty.openpty()
    shell = ["srun", "-n2", "--pty", "bash", "-c", f"{first} {sys.executable} ask.py shell"]
    with subprocess.Popen(shell, stdin=terminal, stdout=terminal):
        slurm("srun", "-n2", "bash", "-c", submit)
    for end in ends:
        os.close(end)
    assert Path("job").read_text() == Path("shell").read_text() == "False"


def test_jobs_that_are_requeued_or_run_out_of_time_end_as_undisturbed_runs(lehr, held, slurm, script):
    sweep = start("train", *held, *SLURM, "seed=0", "trainer.devices=2", "run_dir=run")
    plain = slurm("sbatch", "--parsable", script, *held)
    process_of("run/000")
    (of_sweep,) = slurm.queue().keys() - {plain}
    runs = {of_sweep: "run/000", plain: f"runs/{plain}"}

    def disturb(count, how):
        for run in runs.values():
            process_of(run)
            Path(run, "held").unlink()
        for job in runs:
            slurm("scontrol", *how(job))
        for job in runs:
            wait_for(lambda job=job: int(slurm.job(job)["Restarts"]) >= count)
            slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
        for run in runs.values():
            wait_for(lambda run=run: saved_by_the_signal(run) >= count)

    disturb(1, lambda job: ["requeue", job])
    # Both have asked for two minutes' warning.
    disturb(2, lambda job: ["update", f"JobId={job}", "EndTime=now+120"])
    release()
    lehr("train", *held, "trainer.devices=2", "run_dir=alone")
    ends_with(sweep, 0)
    for job, run in runs.items():
        assert slurm.wait(job) == "COMPLETED"
        assert_same_run(Path("alone"), Path(run))


def test_a_plain_job_saves_when_it_is_cancelled_or_its_time_is_up(held, slurm, script):
    timed = slurm.submit(*LEHR, "train", *held, "run_dir=timed", options=["--time=60"])
    cancelled = slurm("sbatch", "--parsable", script, *held)
    process_of("timed")
    slurm("scontrol", "update", f"JobId={timed}", "EndTime=now+1")
    process_of(f"runs/{cancelled}")
    slurm("scancel", cancelled)
    assert (slurm.wait(timed), slurm.wait(cancelled)) == ("TIMEOUT", "CANCELLED")
    for run in ("timed", f"runs/{cancelled}"):
        assert record(run)["status"] == "interrupted" and checkpoint(run)["global_step"] == record(run)["step"] >= 5


def test_a_job_that_dies_or_is_cancelled_fails_alone(lehr, held, slurm):
    sweep = start("train", *held, *SLURM, "launcher.array_parallelism=2", "seed=0,1,2", "run_dir=run")
    os.kill(process_of("run/000"), signal.SIGKILL)
    process_of("run/001")
    slurm("scancel", "1_1")
    wait_for(lambda: len(errors()) == 2 or sweep.poll() is not None)
    release()
    ends_with(sweep, 1)
    assert [record(f"run/00{number}")["status"] for number in range(3)] == ["failed", "failed", "finished"]
    assert sorted(errors()) == ["000", "001"] and "CANCELLED" in errors()["001"] and saved_by_the_signal("run/001")
    assert re.search("FAILED.*Killed", errors()["000"]) and record("run/000")["error"] == errors()["000"]


def test_a_sweep_that_is_cancelled_or_killed_leaves_no_job_behind(lehr, held, slurm):
    grid = ["train", *held, *SLURM, "launcher.array_parallelism=1", "seed=0,1", "run_dir=run"]
    job = slurm.submit(*LEHR, *grid, options=["--ntasks=2", "--mem-per-cpu=100"])
    process_of("run/000")
    assert sorted(slurm.queue().values()) == ["PENDING", "RUNNING", "RUNNING"]
    slurm("scancel", job)
    assert slurm.wait(job) == "CANCELLED" and not slurm.queue() and not errors()
    assert record("run/000")["status"] == "interrupted" and "lehr resume run" in Path(f"slurm-{job}.out").read_text()

    Path("run/000/held").unlink()
    sweep = start(*grid)
    process_of("run/000")
    sweep.kill()
    sweep.wait()
    orphans = set(slurm.queue())
    sweep = start("resume", "run", "-cd", "conf")
    wait_for(lambda: orphans.isdisjoint(slurm.queue()))
    release()
    lehr("train", *held, "run_dir=alone")
    ends_with(sweep, 0)
    assert len(orphans) == 2 and saved_by_the_signal("run/000") == 2 and record("run/001")["status"] == "finished"
    assert_same_run(Path("alone"), Path("run/000"))


def test_a_search_submits_a_trial_of_several_tasks(lehr, tiny, slurm):
    search = ["sweep.sampler=random", "sweep.trials=1", "model.margin=interval(1,2)", "trainer.accelerator=cpu"]
    lehr("train", *tiny, *SLURM, *search, "launcher.tasks_per_node=2")
    assert record("run/000")["status"] == "finished" and config("run/000")["trainer"]["devices"] == 2


def test_a_search_submits_a_trials_other_seeds_after_its_first(lehr, tiny, slurm):
    search = ["sweep.sampler=random", "sweep.trials=1", "sweep.seeds=3", "model.margin=interval(1,2)"]
    messages = lehr("train", *tiny, *SLURM, *search, "trainer.accelerator=cpu").err
    mean = sum(record(f"run/00{number}")["metrics"]["val/mrr"] for number in range(3)) / 3
    assert f"best mean over its 3 runs: {mean:.4f}" in messages


def test_slurms_refusal_is_the_sweeps_error(lehr, tiny, slurm):
    message = lehr("train", *tiny, *SLURM, "seed=0,1", "launcher.partition=nowhere", code=2).err
    assert "invalid partition specified: nowhere" in message


def test_an_applications_trial_that_dies_fails_alone(slurm):
    application = """
import os, hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base="1.3")
def main(config):
    print(number := HydraConfig.get().job.num, file=open("calls", "a"), flush=True)
    return config.x if number else os.kill(os.getpid(), 9)

main()
"""
    write("app.py", application)
    launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.array_parallelism=1", "hydra.sweep.dir=run"]
    search = ["hydra/sweeper=lehr", "+x=interval(0,1)", "hydra.sweeper.n_trials=3"]
    subprocess.run([sys.executable, "app.py", "-m", *search, *launcher], check=True, timeout=300)
    assert sorted(Path("calls").read_text().split()) == ["0", "1", "2"]
    assert list(errors()) == ["0"] and "FAILED" in errors()["0"]
