"""Which device a run takes and what it says of it. torch's answers about GPUs are stand-ins here."""

import platform
import sys
from pathlib import Path

import pytest
import torch

from lehr.errors import InputError, RunError
from lehr.training import gpus, machine
from lehr.training.devices import describe, explained, unused_gpu
from lehr.training.settings import TrainerSettings
from support import config, record

H100, GTX = ("NVIDIA H100", (9, 0)), ("NVIDIA GeForce GTX 1080", (6, 1))
needs_sh = pytest.mark.skipif(sys.platform == "win32", reason="its nvidia-smi is a shell script")

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpus, "has_mps", lambda: False)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    mode = torch.get_deterministic_debug_mode()
    yield
    torch.set_deterministic_debug_mode(mode)


@pytest.fixture
def cuda(monkeypatch):
    def install(*cards, built=("sm_75", "sm_80", "sm_90a", "compute_120")):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: cards[index][0])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: cards[index][1])

    return install


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(gpus, "has_mps", lambda: True)


def nvidia_smi(answer, code=0):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\nexit {code}\n")
    Path("nvidia-smi").chmod(0o755)


def test_the_cpu_is_named_with_its_threads_and_precision():
    assert describe(TrainerSettings(threads=2)) == "the CPU (2 threads), in 32-bit precision"
    several = TrainerSettings(threads=1, devices=2, num_nodes=3, precision="bf16")
    assert describe(several) == "the CPU (2 processes of 1 thread) on each of 3 nodes, in bf16-mixed"
    assert unused_gpu(TrainerSettings()) is None


def test_auto_finds_cuda(cuda):
    cuda(H100, H100)
    assert describe(TrainerSettings(devices="auto", precision="bf16-mixed")) == "2 × NVIDIA H100, in bf16-mixed"
    assert describe(TrainerSettings()) == "NVIDIA H100, in 32-bit precision" and unused_gpu(TrainerSettings()) is None
    with pytest.raises(InputError, match=r"finds 2 GPUs\. Their numbers start at 0"):
        machine.set_up(TrainerSettings(devices=[2]))


@pytest.mark.parametrize(("capability", "runs"), [((8, 6), True), ((7, 0), False), ((11, 0), False), ((13, 0), True)])
def test_a_gpu_runs_the_code_of_its_own_major_version_or_earlier_ptx(cuda, capability, runs):
    cuda(("card", capability))
    assert TrainerSettings().device_type == ("cuda" if runs else "cpu")


def test_a_gpu_without_kernels_is_passed_over_or_refused_with_the_reason(cuda):
    cuda(GTX, H100)
    assert "no kernels for the NVIDIA GeForce GTX 1080, whose compute capability is 6.1" in unused_gpu(
        TrainerSettings()
    )
    assert describe(TrainerSettings(devices=[1])).startswith("NVIDIA H100")
    with pytest.raises(InputError, match="no kernels"):
        machine.set_up(TrainerSettings(accelerator="gpu"))


@pytest.mark.parametrize("accelerator", ["auto", "gpu", "mps"])
def test_a_mac_has_a_gpu(mac, accelerator):
    assert describe(TrainerSettings(accelerator=accelerator, devices="auto")).startswith("the Mac's GPU (MPS), in 32")


@pytest.mark.parametrize(("keys", "reason"), [({"devices": 2}, "one process"), ({"precision": "64-true"}, "float64")])
def test_what_a_macs_gpu_cannot_do_goes_to_the_cpu_unless_it_was_asked_for(mac, keys, reason):
    assert TrainerSettings(**keys).device_type == "cpu" and reason in unused_gpu(TrainerSettings(**keys))
    with pytest.raises(InputError, match=reason):
        machine.set_up(TrainerSettings(accelerator="gpu", **keys))


def test_a_mac_whose_torch_lacks_mps_is_told(monkeypatch):
    monkeypatch.delenv("DISABLE_MPS", raising=False)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: False)
    assert "built without MPS" in unused_gpu(TrainerSettings())


@needs_sh
def test_a_cpu_build_beside_a_gpu_is_named(monkeypatch, lehr):
    monkeypatch.setattr(torch.version, "cuda", None)
    nvidia_smi("NVIDIA H100, 580.65")
    assert "an NVIDIA H100, but torch" in unused_gpu(TrainerSettings())
    assert unused_gpu(TrainerSettings(accelerator="cpu")) is None
    assert "built without CUDA" in lehr.refuses("train", "trainer=gpu")


@needs_sh
@pytest.mark.parametrize(
    ("error", "visible", "reason"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020).", "0", "driver 535.54, which is too old"),
        ("No CUDA GPUs are available", "", "CUDA_VISIBLE_DEVICES=''"),
        ("CUDA unknown error", None, "CUDA does not start: CUDA unknown error"),
    ],
)
def test_why_cuda_does_not_start(monkeypatch, error, visible, reason):
    def init():
        raise RuntimeError(error)

    nvidia_smi("NVIDIA A100, 535.54")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert reason in unused_gpu(TrainerSettings())


@needs_sh
def test_a_broken_driver_is_quoted_and_an_absent_gpu_is_no_news():
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", 18)
    assert "version mismatch" in unused_gpu(TrainerSettings())
    nvidia_smi("No devices were found", 6)
    assert unused_gpu(TrainerSettings()) is None


@pytest.mark.slow
@pytest.mark.parametrize(("value", "mode"), [("null", 2), ("true", 2), ("warn", 1), ("false", 0)])
def test_determinism_is_strict_unless_traded(lehr, tiny, value, mode):
    lehr("train", *tiny, f"trainer.deterministic={value}")
    assert torch.get_deterministic_debug_mode() == mode


def test_on_a_macs_gpu_it_is_strict_only_if_asked(mac):
    for value, mode in ((None, 1), (True, 2)):
        machine.set_up(TrainerSettings(deterministic=value))
        assert torch.get_deterministic_debug_mode() == mode


@pytest.mark.slow
def test_a_run_may_go_on_with_other_determinism(lehr, tiny):
    lehr("train", *tiny)
    lehr("resume", "run", "trainer.max_steps=14", "trainer.deterministic=false")
    assert record()["step"] == 14 and config()["trainer"]["deterministic"] is False


def raised_by(work):
    with pytest.raises((RuntimeError, MemoryError)) as caught:
        work()
    return caught.value


def test_an_operation_that_does_not_repeat_is_named_with_the_key():
    machine.set_up(TrainerSettings())
    error = explained(raised_by(lambda: torch.zeros(3).put_(torch.tensor([0]), torch.ones(1))))
    assert (
        isinstance(error, InputError) and "form of put_," in str(error) and "trainer.deterministic=warn" in str(error)
    )


def test_running_out_of_memory_says_how_much_and_what_to_try():
    error = explained(raised_by(lambda: torch.empty(2**58)))
    assert isinstance(error, RunError) and "machine ran out of memory when 1,073,741,824.0 GiB" in str(error)
    assert "smaller model" in str(explained(raised_by(lambda: torch.empty(2**40, 2**40))))
    assert "smaller model" in str(explained(raised_by(lambda: bytearray(2**60))))
    on_cuda = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a total capacity of")
    assert "the GPU ran out of memory when 20.0 GiB" in str(explained(on_cuda))
    assert "accumulate_grad_batches" in str(explained(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB")))


def test_what_mps_lacks_points_to_the_cpu_and_other_errors_are_left_alone():
    error = TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64. Use")
    assert "trainer.accelerator=cpu" in str(explained(error))
    for other in (RuntimeError("shapes cannot be multiplied"), RunError("out of memory"), KeyboardInterrupt()):
        assert explained(other) is None
