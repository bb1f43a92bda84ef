import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lehr.training import machine
from lehr.training.plan import TrainerSettings
from support import ROOT, checkpoint, logged, record

TWO = ["trainer.devices=2", "trainer.accelerator=cpu"]


def test_two_ranks_evaluate_an_uneven_set_as_one_process_does(lehr, tiny):
    tiny.remove("run_dir=run")
    lehr("train", *tiny, *TWO, "data.eval_batch_size=3", "logger=wandb")
    (run,) = Path("runs/transe").iterdir()
    assert len(list(run.glob("wandb/offline-run-*"))) == 1
    assert record(run)["data"]["test"] == 8  # three batches for two ranks
    alone = lehr("eval", run, "--json").json()
    assert {name: record(run)["metrics"][name] for name in alone} == pytest.approx(alone, rel=1e-12)
    one_batch_for_two_ranks = lehr("eval", run, *TWO, "data.eval_batch_size=100", "--json").json()
    assert one_batch_for_two_ranks == pytest.approx(alone, rel=1e-12)


def test_two_nodes_under_torchrun_make_the_run_of_two_devices(lehr, tiny):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    Path("elsewhere").mkdir()  # the second node shares no working folder with the first
    nodes = [
        subprocess.Popen(
            [*launch, f"--master-port={port}", f"--node-rank={node}", ROOT / "train.py", *tiny, "trainer=cpu"], cwd=cwd
        )
        for node, cwd in enumerate((".", "elsewhere"))
    ]
    assert [node.wait(timeout=180) for node in nodes] == [0, 0]
    assert not list(Path("elsewhere").iterdir())
    lehr("train", *tiny, *TWO, "run_dir=devices")
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("devices")["state_dict"], rtol=0, atol=0)
    assert logged(key="val/mrr") == logged("devices", "val/mrr")


def test_threads_are_shared_out_among_ranks(monkeypatch):
    monkeypatch.setattr(machine, "_THREADS_AT_START", 8)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda self: list(range(8)), raising=False)
    assert [machine.thread_count(TrainerSettings(devices=devices)) for devices in (1, 2, 3, 16)] == [8, 4, 2, 1]
