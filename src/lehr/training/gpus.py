"""The GPUs that torch can use, and why it cannot use others that the machine has."""

import os
import platform
import shutil
import subprocess

import torch
from pytorch_lightning.accelerators import MPSAccelerator

_INSTALL = "Choose a build at https://pytorch.org/get-started/locally/."


def cuda_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def has_mps() -> bool:
    return MPSAccelerator.is_available()


def lacks_kernels(index: int) -> str | None:
    """Why torch cannot use this GPU, if it has no code for it. It counts such a one as available, and fails later."""
    built = [name.rstrip("af").partition("_") for name in torch.cuda.get_arch_list()] if torch.version.cuda else []
    if not built:
        return None
    major, minor = torch.cuda.get_device_capability(index)
    for kind, _, number in built:  # machine code runs within its major version; PTX is compiled for any later one
        if int(number) <= 10 * major + minor and (kind == "compute" or int(number) // 10 == major):
            return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}, "
        f"whose compute capability is {major}.{minor}. {_INSTALL}"
    )


def why_none_is_found() -> str | None:
    """Why torch finds no GPU. None if the machine shows no sign of one."""
    if platform.system() == "Darwin":
        return _why_no_mps() if platform.machine() == "arm64" else None
    if not shutil.which("nvidia-smi"):
        return None
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"NVIDIA's driver does not answer: {error}."
    first = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    if not first or first.startswith("No devices"):
        return None
    if answer.returncode:
        return f"NVIDIA's driver does not work. nvidia-smi says: {first}"
    name, _, driver = first.rpartition(", ")
    if not torch.version.cuda:
        return f"this machine has an {name}, but torch {torch.__version__} was built without CUDA. {_INSTALL}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error):
            return (
                f"the {name} has driver {driver}, which is too old for this torch's CUDA {torch.version.cuda}. "
                f"Update the driver, or install torch for an older CUDA. {_INSTALL}"
            )
        if visible is not None:
            return f"this machine has an {name}, but CUDA_VISIBLE_DEVICES={visible!r} shows torch no GPU."
        return f"this machine has an {name}, but CUDA does not start: {str(error).splitlines()[0]}"
    return None


def _why_no_mps() -> str:
    if os.environ.get("DISABLE_MPS") == "1":
        return "DISABLE_MPS=1 hides this Mac's GPU."
    if not torch.backends.mps.is_built():
        return f"torch {torch.__version__} was built without MPS, which a Mac's GPU needs. {_INSTALL}"
    return f"torch {torch.__version__} cannot use the GPU under macOS {platform.mac_ver()[0]}. Try a newer macOS."
