import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from families import FAMILIES
from lehr.errors import InputError
from lehr.testing import assert_same_run
from lehr.training import machine, ranks, srun
from lehr.training.plan import TrainerSettings
from support import LEHR, ROOT, checkpoint, logged, record, write

TWO = ["trainer.devices=2", "trainer.accelerator=cpu"]

pytestmark = pytest.mark.usefixtures("undrawn")


def torchrun(*options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}", *options]


@pytest.mark.slow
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


@pytest.mark.slow
def test_two_nodes_under_torchrun_make_the_run_of_two_devices(lehr, tiny):
    launch = torchrun("--nnodes=2")
    Path("elsewhere").mkdir()  # the second node shares no working folder with the first
    nodes = [
        subprocess.Popen([*launch, f"--node-rank={node}", ROOT / "train.py", *tiny, "trainer=cpu"], cwd=cwd)
        for node, cwd in enumerate((".", "elsewhere"))
    ]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    assert not list(Path("elsewhere").iterdir())
    lehr("train", *tiny, *TWO, "run_dir=devices")
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("devices")["state_dict"], rtol=0, atol=0)
    assert logged(key="val/mrr") == logged("devices", "val/mrr")


@pytest.mark.slow
def test_every_model_under_torchrun_makes_the_run_of_two_devices(lehr, tmp_path):
    short = ["trainer.max_steps=4", "trainer.val_check_interval=2", "trainer.accelerator=cpu", "logger=none"]
    commands = {name: ["train", *arguments(tmp_path), *short] for name, arguments in FAMILIES.items()}
    launched = [[*command, f"run_dir=launched/{name}"] for name, command in commands.items()]
    launched += [["resume", "launched/vq_transformer"], ["eval", "launched/vq_transformer", "trainer.accelerator=cpu"]]
    write("all.py", f"from lehr.cli import main\nfor command in {launched}:\n    assert main(command) == 0, command")
    subprocess.run(torchrun("--nproc-per-node=2", "all.py"), check=True, timeout=600)
    for name, command in commands.items():
        lehr(*command, "trainer.devices=2", f"run_dir={name}")
        assert_same_run(Path(name), Path("launched", name))


@pytest.mark.slow
def test_ranks_meet_in_a_temporary_folder_with_a_space(tiny):
    with tempfile.TemporaryDirectory(prefix="a b%20") as folder:
        subprocess.run([*LEHR, "train", *tiny, *TWO], env=os.environ | {"TMPDIR": folder}, check=True, timeout=300)
    assert record()["status"] == "finished"


@pytest.mark.parametrize("name", ["lo", "lo0", "Loopback Pseudo-Interface 1"])
def test_ranks_on_one_machine_use_the_systems_own_loopback_interface(monkeypatch, name):
    addresses = {"Ethernet": ["192.0.2.7"], name: ["::1", "127.0.0.1"]}
    interfaces = {key: [SimpleNamespace(address=each) for each in found] for key, found in addresses.items()}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(os, "environ", {key: value for key, value in os.environ.items() if "GLOO" not in key})
    for function in ("init_process_group", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, function, lambda *args, **kwargs: None)
    with ranks.joined(("store", 0, 1)):
        assert os.environ["GLOO_SOCKET_IFNAME"] == name


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu7", "gpu7"), ("a1,b2", "a1"), ("gpu[07-09,12],big1", "gpu07"), ("r[1-2]n[03,5]", "r1n03")]
)
def test_sruns_tasks_meet_on_the_first_node(nodes, first):
    assert srun.first_host(nodes) == first


def test_nodes_with_uneven_tasks_are_refused(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),4")
    assert srun.tasks_on_each_node() == 4
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3")
    with pytest.raises(InputError, match="--ntasks-per-node"):
        srun.tasks_on_each_node()


def test_threads_are_shared_out_among_ranks(monkeypatch):
    monkeypatch.setattr(machine, "_THREADS_AT_START", 8)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda self: list(range(8)), raising=False)
    assert [machine.thread_count(TrainerSettings(devices=devices)) for devices in (1, 2, 3, 16)] == [8, 4, 2, 1]
