"""Hydra's own settings: those that a config may refer to, and those that a run keeps and acts on."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.types import RunMode

from lehr.config.loader import Loader
from lehr.config.overrides import Override
from lehr.config.resolving import Resolver
from lehr.values import Config, described, escaped, is_under

DEFAULT_PLACES = {
    "run": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "subdir": "${hydra.job.num}",
}
OF_SWEEPS = ("hydra.sweep", "hydra.sweeper", "hydra.launcher", "hydra/sweeper", "hydra/launcher")

_OF_THE_JOB = ("name", "num", "id", "chdir", "override_dirname", "config_name")
_LABELS = ("task_name", "tags", "optimized_metric", "train", "ckpt_path")


def is_of_sweeps(override: Override) -> bool:
    return is_under(override.key, OF_SWEEPS) or override.key.startswith("hydra/sweeper/")


def absolute(folder: Path) -> str:
    return os.path.normpath(folder.expanduser().absolute())


def for_job(hydra: Config, overrides: Sequence[Override], number: int | None) -> Config:
    """Hydra's section, with what Hydra fills in as it starts a job. It saw only the choices from groups."""
    job, form = hydra["job"], hydra["job"]["config"]["override_dirname"]
    own = [each for each in overrides if not each.is_hydras and each.key != "run_dir"]
    typed = [f"~{each.key}" if each.prefix == "~" else f"{each.prefix}{each.key}={each.raw}" for each in own]
    named = sorted(text for text, each in zip(typed, own, strict=True) if each.key not in form["exclude_keys"])
    job = job | {"override_dirname": form["item_sep"].join(named).replace("=", form["kv_sep"])}
    job |= {"name": "train"} if job["name"] == "UNKNOWN_NAME" else {}
    job |= {"num": number, "id": str(number)} if number is not None else {}
    runtime = hydra["runtime"] | {"cwd": escaped(str(Path.cwd()))}
    return hydra | {"job": job, "runtime": runtime, "overrides": hydra["overrides"] | {"task": typed}}


def is_referred_to(key: str, written: Any) -> bool:
    return bool(re.search(rf"\$\{{(\w[\w.]*:)?\s*\.*{re.escape(key)}\b", str(written)))


def stored(
    resolver: Resolver, loader: Loader, overrides: Sequence[Override], own_keys: Sequence[Any], unread: list[str]
) -> Config | None:
    """What `lehr.training.hydra_job` needs; None for a run of Lehr's presets that asks for none of it."""
    written, typed = resolver.written["hydra"], {override.key for override in overrides if override.is_hydras}
    if not (typed or resolver.catalog.user_folders):
        return None
    usual, logging = loader.load([], "", RunMode.RUN).hydra, written["job_logging"] or {}
    level = resolver.value(("hydra", "job_logging", "root", "level")) if logging.get("root") else "WARNING"
    logging = logging | {"root": (logging.get("root") or {}) | {"level": "INFO"}}
    changed = [f"callbacks.{name}" for name in written["callbacks"] if name != "lehr_sweeper"]
    changed += [
        key for key, value in (written | {"job_logging": logging}).items() if "logging" in key and value != usual[key]
    ]
    unread = [
        *(str(key) for key in own_keys if key not in _LABELS and not is_referred_to(str(key), resolver.written)),
        *unread,
        *(f"hydra.{key}" for key in changed),
    ]
    job = written["job"]
    variables = {
        name: resolver.value(("hydra", "job", "env_set", name)) for name in job["env_set"].keys() - job["env_copy"]
    }
    resolver.catalog.variables |= variables.keys()
    wants_files = loader.is_project or "hydra.output_subdir" in typed
    subdir = resolver.value(("hydra", "output_subdir")) if wants_files else None
    if not (
        loader.is_project or unread or variables or subdir or job["chdir"] or written["verbose"] or level != "INFO"
    ):
        return None
    config = {key: value for key, value in resolver.written.items() if key != "hydra"}
    files = {"config.yaml": config, "overrides.yaml": written["overrides"]["task"]} if subdir else {}
    return {
        "job": {key: resolver.value_if_any("hydra", "job", key) for key in _OF_THE_JOB if job[key] != "???"}
        | {"env_set": variables},
        "choices": described({key: value for key, value in written["runtime"]["choices"].items() if value}),
        "verbose": written["verbose"],
        "log_level": level,
        "now": resolver.catalog.now.isoformat(),
        "is_project": loader.is_project,
        "unread": unread,
        "files": {f"{subdir}/{name}": yaml.safe_dump(each, sort_keys=False) for name, each in files.items()},
    }
