"""Being started by `wandb agent`, which has its own ways of passing arguments and of naming the run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from lehr.values import Config


def is_running() -> bool:
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def run_id() -> str | None:
    return os.environ.get("WANDB_RUN_ID") if is_running() else None


def as_overrides(arguments: Sequence[str]) -> list[str]:
    """`--key=None`, as the agent writes it, is `key=null`."""
    if not is_running():
        return list(arguments)
    return [re.sub(r"=None$", "=null", re.sub(r"^--(?!config-dir=)(?=[^=]+=)", "", argument)) for argument in arguments]


def unlocked(config: Config) -> Config:
    """W&B drops a section whose name the sweep itself sets, such as `model`; so that becomes `model_config`."""
    path = Path(os.environ.get("WANDB_SWEEP_PARAM_PATH", ""))
    swept = yaml.safe_load(path.read_bytes()) if is_running() and path.is_file() else {}
    return {
        f"{key}_config" if key in swept and isinstance(value, dict) else key: value for key, value in config.items()
    }
