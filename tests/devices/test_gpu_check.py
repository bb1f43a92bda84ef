"""`make gpu-check` with the CPU standing in. Its whole rehearsal takes too long for the suite."""

import importlib
import json
import subprocess
import sys

import pytest

from lehr.training import gpus
from support import ROOT, record, write

pytestmark = pytest.mark.slow


@pytest.fixture
def gpu_check(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return importlib.import_module("gpu_check")


@pytest.mark.parametrize(("reason", "code", "said"), [(None, 0, "There is no GPU"), ("too old", 1, "too old")])
def test_without_a_gpu_it_says_so_and_fails_only_if_one_is_unusable(gpu_check, monkeypatch, capsys, reason, code, said):
    monkeypatch.setattr(gpus, "cuda_count", lambda: 0)
    monkeypatch.setattr(gpus, "has_mps", lambda: False)
    monkeypatch.setattr(gpus, "why_none_is_found", lambda: reason)
    assert gpu_check.main([]) == code
    printed = capsys.readouterr().out
    assert said in printed and "Nothing was checked" in printed


def test_a_rehearsal_compares_kills_resumes_and_times_a_family():
    command = [sys.executable, ROOT / "experiments/gpu_check.py", "--rehearse", "transe"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 ok," in done.stdout and "bit for bit" in done.stdout and "examples a second" in done.stdout


def test_a_wrong_figure_fails_and_so_does_a_resumed_run_that_ends_differently(gpu_check, lehr, tmp_path):
    class InThisProcess:
        folder = tmp_path

        def lehr(self, name, *arguments, kill_at=None):
            return lehr(*arguments, *["seed=1"] * name.endswith("killed")).out

    checks = gpu_check.Checks(InThisProcess(), "cpu", 1, is_tiny=True)
    with pytest.raises(gpu_check.Failure, match="unlike the undisturbed run"):
        checks.resume("transe")
    stored = record("transe")
    stored["metrics"]["test/mrr"] += 0.2
    write("transe/run.json", json.dumps(stored))
    for check in (checks.same_training, checks.same_weights):
        with pytest.raises(gpu_check.Failure, match="they may differ by"):
            check("transe")


def test_work_that_hangs_is_ended_when_the_time_runs_out():
    """In a process of its own, so that no server for forks outlives it."""
    script = "import time, pathlib, gpu_check as g; g.Processes(pathlib.Path(), 0.02).call('hung', time.sleep, 600)"
    script = f"import sys; sys.path.insert(0, {str(ROOT / 'experiments')!r}); {script}"
    assert "the time ran out" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
