"""The Makefile with real make, venv and pip, on empty wheels from a folder; and the workflow."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support import ROOT, write

needs_make = pytest.mark.skipif(not shutil.which("make") or os.name != "posix", reason="no make")

PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, shutil

def build_editable(folder, *options, **more):
    return pathlib.Path(shutil.copy("wheels/lehr-0.1-py3-none-any.whl", folder)).name

build_wheel = build_editable
"""
TRAIN = "from importlib.metadata import version; print('trained with', version('torch'), version('nvidia-cublas'))"


def write_wheel(name, version, *needs):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    with zipfile.ZipFile(f"wheels/{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


@pytest.fixture
def checkout(monkeypatch):
    """Lehr's own Makefile, pins and range of torch."""
    for name in ("Makefile", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    for name, text in (("pyproject.toml", PROJECT), ("backend.py", BACKEND), ("train.py", TRAIN)):
        write(name, text)
    Path("wheels").mkdir()
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    write_wheel("lehr", "0.1", *(need for need in needs if need.startswith("torch")))
    for torch, cublas in (("2.5.0", "11"), ("2.9.1+cu126", "12"), ("2.13.0", "13"), ("2.14.1", "14")):
        write_wheel("torch", torch, f"nvidia-cublas=={cublas}")
        write_wheel("nvidia-cublas", cublas)
    for name in [name for name in os.environ if name.startswith(("PIP_", "MAKE")) or name == "PYTHON"]:
        monkeypatch.delenv(name)
    for name, value in (("CONFIG_FILE", os.devnull), ("NO_INDEX", "1"), ("FIND_LINKS", str(Path("wheels").absolute()))):
        monkeypatch.setenv(f"PIP_{name}", value)


def make(*arguments, succeeds=True):
    done = subprocess.run(["make", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def own_environment(torch):
    """Without pip, as uv makes one."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", ".venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", f"torch=={torch}"], check=True)


def write_program(path, script):
    write(path, f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


@pytest.mark.slow
@needs_make
def test_a_fresh_checkout_gets_the_tested_torch_once_from_a_python_that_works(checkout, monkeypatch):
    write_program("programs/python3.11", "exit 127")  # as a version manager's shim does
    write_program("programs/python3.12", f'exec "{sys.executable}" "$@"')
    monkeypatch.setenv("PATH", f"{Path('programs').absolute()}{os.pathsep}{os.environ['PATH']}")
    assert "trained with 2.13.0 13" in make("train")
    assert "Installing" not in make("train")


@pytest.mark.slow
@needs_make
def test_a_users_torch_and_its_cuda_packages_are_kept_wherever_the_programs_lie(checkout):
    own_environment("2.9.1+cu126")
    Path(".venv/bin").rename(".venv/Scripts")
    assert "trained with 2.9.1+cu126 12" in make("train")


@pytest.mark.slow
@needs_make
def test_a_torch_that_is_too_old_is_refused_and_not_replaced(checkout):
    own_environment("2.5.0")
    assert "torch 2.8 or newer" in make("train", succeeds=False)
    assert subprocess.check_output([".venv/bin/python", "train.py"], text=True) == "trained with 2.5.0 11\n"


@needs_make
def test_a_python_that_is_too_old_is_refused_before_anything_is_made(checkout):
    write("old/sitecustomize.py", "import sys; sys.version_info = (3, 10, 0)")
    write_program("python3.10", f'PYTHONPATH=old exec "{sys.executable}" "$@"')
    assert "Python 3.11 to 3.14" in make("train", "PYTHON=./python3.10", succeeds=False)
    assert not Path(".venv").exists()


@needs_make
def test_pins_leave_out_torch_and_what_belongs_to_its_build(checkout):
    frozen = "cuda-bindings==13 numpy==2.4.6 nvidia-cublas==13 pytorch-lightning==2.6.6 pytorch-triton-rocm==3"
    write_program(".venv/bin/python", f"printf '%s\\n' {frozen} torch==2.9.1+cu126 torchmetrics==1.9.0 triton==3.7.1")
    make("pins")
    kept = ["numpy==2.4.6", "pytorch-lightning==2.6.6", "torchmetrics==1.9.0"]
    assert Path("constraints.txt").read_text("utf-8").split() == kept


@needs_make
@pytest.mark.parametrize(("has_gpu", "pip_works"), [(False, True), (True, True), (True, False)])
def test_the_gpu_check_gets_its_peers_if_there_is_a_gpu_and_runs_without_them(checkout, has_gpu, pip_works):
    cases = f'*accelerator*) exit {int(not has_gpu)};; *bench*) exit {int(not pip_works)};; experiments*) echo "ran $1"'
    write_program(".venv/bin/python", f'case "$*" in {cases};; esac')
    printed = make("gpu-check")
    assert Path(".venv/installed-bench").exists() == (has_gpu and pip_works)
    assert "ran experiments/gpu_check.py" in printed and ("timed alone" in printed) == (not pip_works)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", ROOT / ".github/workflows/ci.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
