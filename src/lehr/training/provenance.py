"""Where a result came from. Neither the environment nor a git remote is stored, since both may hold secrets."""

import os
import platform
import subprocess
from importlib.metadata import version
from typing import Any

import psutil
import torch

from lehr import credentials
from lehr.files.atomic import write_atomically
from lehr.storage.folder import RunFolder
from lehr.training import machine
from lehr.training.settings import TrainerSettings

_PACKAGES = ("lehr", "torch", "pytorch-lightning", "hydra-core", "omegaconf", "wandb", "numpy", "numba")


def provenance(settings: TrainerSettings) -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "git": _git(),
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": torch.backends.cpu.get_cpu_capability(),
            "cores": psutil.cpu_count(),
            "gpu": _gpu(settings),
            "threads": machine.thread_count(settings),
            "ranks": settings.world_size,
            "deterministic": machine.deterministic_mode(settings) == "error",
        },
    }


def changes_that_affect_results(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    watched = {
        "versions": ("lehr", "torch", "pytorch-lightning", "numpy", "numba"),
        "hardware": ("cpu", "gpu", "threads", "ranks", "deterministic"),
    }
    known = [(part, key) for part, keys in watched.items() for key in keys if key in then.get(part, {})]
    pairs = {key: (then[part][key], now[part][key]) for part, key in known}
    return [f"{key} was {old} and is {new}" for key, (old, new) in pairs.items() if old != new]


def uncommitted() -> bytes | None:
    """The changes to the repository's tracked Python files, for `git apply`. None outside a repository."""
    # Unlike `git diff`, this heeds no setting of the user's that would change the text.
    if (diff := _run_git("-c", "core.quotePath=false", "diff-index", "--patch", "HEAD", "--", ":/*.py")) is None:
        return None
    secrets = {os.environ[name]: credentials.placeholder(name) for name in credentials.named_variables()}
    return os.fsencode(credentials.hidden(credentials.replaced(os.fsdecode(diff), secrets)))


def keep_uncommitted(folder: RunFolder, record: dict[str, Any]) -> None:
    """Write code.diff. It is kept out of the record, since that goes into checkpoints, which may be uploaded."""
    if record["git"]["dirty"] and (diff := uncommitted()) is not None:
        write_atomically(folder.diff_path, diff)
    else:
        folder.diff_path.unlink(missing_ok=True)  # of a start that never got as far as its record


def _gpu(settings: TrainerSettings) -> str | None:
    if settings.device_type == "cuda":
        return torch.cuda.get_device_name(settings.device_indices[0])
    return "MPS" if settings.device_type == "mps" else None


def _git() -> dict[str, Any]:
    """The commit of the working directory, which holds the researcher's own code and configs."""
    if (status := _run_git("status", "--porcelain=v2", "--branch")) is None:
        return {"commit": None, "dirty": None}
    lines = status.splitlines()
    commit = next(line.split()[-1].decode() for line in lines if line.startswith(b"# branch.oid"))
    return {"commit": None if commit == "(initial)" else commit, "dirty": any(line[:1] != b"#" for line in lines)}


def _run_git(*arguments: str) -> bytes | None:
    """What it prints; None if there is no git, or no repository."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return None
