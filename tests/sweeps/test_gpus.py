"""Jobs side by side are shown different GPUs. These have only names, so the jobs train on the CPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from lehr.sweeps import gpus
from lehr.sweeps.jobs import Job
from support import write

NOTE = """
import os
from pathlib import Path
import pytorch_lightning as pl

class Note(pl.Callback):
    def on_train_start(self, trainer, module):
        Path(trainer.default_root_dir, "gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
"""


def job(number):
    return Job(number, str(number), [], None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        "launcher.n_jobs=2",
        "hydra/launcher=joblib hydra.launcher.n_jobs=2",
        "launcher=submitit_local launcher.n_jobs=2 launcher.gpus_per_node=1",
    ],
)
def test_jobs_side_by_side_get_a_gpu_each(lehr, tiny, monkeypatch, launcher):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "94,96")
    write("note.py", NOTE)
    write("conf/callbacks/note.yaml", "note: {_target_: note.Note}")
    lehr("train", "-m", "-cd", "conf", *tiny, "callbacks=[default,note]", "seed=0,1", *launcher.split())
    assert [Path(f"run/00{number}/gpus").read_text() for number in (0, 1)] == ["94", "96"]


def test_a_job_takes_the_gpus_that_have_the_fewest_jobs():
    shares = gpus.Shares(["a", "b", "c"])
    taken = [shares.take(job(number), count)["CUDA_VISIBLE_DEVICES"] for number, count in enumerate((1, 2, 1))]
    assert taken == ["a", "b,c", "a"]
    shares.give_back(job(1))
    assert shares.take(job(3), 1) == {"CUDA_VISIBLE_DEVICES": "b"}
    assert shares.take(job(4), 3) == shares.take(job(5), 0) == {}


@pytest.mark.parametrize(
    ("trainer", "count"),
    [
        ({"devices": 2}, 2),
        ({"devices": 1, "accelerator": "gpu"}, 1),
        ({"devices": 2, "accelerator": "cpu"}, 0),
        ({"devices": [1]}, 0),
        ({"devices": -1}, 0),
        ({"devices": "auto"}, 0),
    ],
)
def test_a_job_that_chooses_its_own_devices_sees_them_all(trainer, count):
    assert gpus.wanted_by(trainer) == count


@pytest.mark.parametrize(("value", "names"), [("", []), ("2, 0", ["2", "0"]), ("GPU-8f,-1,3", ["GPU-8f"])])
def test_only_the_users_gpus_are_shared_out(monkeypatch, value, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert gpus.visible() == names


def test_the_driver_counts_the_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert gpus.visible() == []
    write("nvidia-smi", "#!/bin/sh\necho 'GPU 0: A100'\necho '  MIG 1g.5gb Device 0:'\necho 'GPU 1: A100'")
    Path("nvidia-smi").chmod(0o755)
    assert gpus.visible() == ["0", "1"]


@pytest.mark.slow
def test_the_server_that_jobs_are_forked_from_does_not_start_cuda():
    """CUDA reads its variable once, and does not survive a fork."""
    script = """
import os, traceback, torch
torch.cuda.is_available = torch.cuda.init = lambda: (traceback.print_stack(), os._exit(1))
import lehr.training.preload, lehr.sweeps.preload
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
