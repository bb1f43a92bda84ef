"""What `init_from` names: a run, a Lightning checkpoint, or a file of weights."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lehr.config import Config
from lehr.core import fingerprint
from lehr.core.rebuilding import TASK_KEY
from lehr.errors import InputError
from lehr.storage.checkpoints import INFO_KEY, Checkpoints, load_foreign, load_info, load_tensors, save_tensors
from lehr.storage.configs import defining
from lehr.storage.folder import RunFolder

START = "start.pt"
"""A run's own copy of its parent, with which it can begin again, or be repeated, when the parent has gone."""

_OF_A_REPLICATE = ("seed", "data.fold", "init_from", "model.first_stage")


@dataclass(frozen=True)
class Parent:
    weights: dict[str, Tensor]
    info: dict[str, Any] | None
    """What its model knew of its data, by which rows have names."""
    record: dict[str, Any]
    """What the new run's run.json says of it."""
    model: Config | None = None

    def keep_in(self, folder: RunFolder) -> None:
        save_tensors({"parent": vars(self)}, folder.path / START)


def kept_in(folder: RunFolder) -> Parent | None:
    with suppress(InputError, KeyError):
        return Parent(**load_tensors(folder.path / START)["parent"])
    return None


def run_of(path: Path) -> RunFolder | None:
    """The run that the path is, or is a checkpoint or the `START` of."""
    holder = path.parents[1] if path.parent.name == "checkpoints" else path.parent if path.name == START else path
    return run if holder.is_dir() and (run := RunFolder(holder)).holds_run else None


def read(path: Path) -> Parent:
    run = run_of(path)
    if not path.exists():
        raise InputError(f"init_from={path}: no such run or file.")
    if run and path.name == START and (parent := kept_in(run)):
        return parent
    if (path / "sweep.json").exists():
        raise InputError(f"init_from={path} is a sweep. Name one of its runs; `lehr report` says which is the best.")
    content = Checkpoints(run.checkpoints).for_use("best") if run and path.is_dir() else _content(path)
    weights = {name: each for name, each in content.get("state_dict", content).items() if isinstance(each, Tensor)}
    if not weights:
        raise InputError(f"init_from={path} holds no weights, at its top or under state_dict.")
    info = content.get(INFO_KEY) or (content.get(TASK_KEY) or {}).get("info")
    if run and info is None and "train" in run.read_record()["data"]:
        info = load_info(run)
    dense = (each.detach().contiguous().flatten().view(torch.uint8) for each in weights.values() if not each.is_sparse)
    record: dict[str, Any] = {"path": str(path), "fingerprint": fingerprint(*dense)}
    record |= {"step": content["global_step"]} if isinstance(content.get("global_step"), int) else {}
    record |= {"id": run.read_record()["id"]} if run else {}
    config = run.read_config() if run else {}
    if (data := config.get("data") or {}).get("folds"):
        setting = {key: value for key, value in defining(config).items() if key not in _OF_A_REPLICATE}
        record["fold"] = {key: data.get(key) for key in ("folds", "fold")}
        record["setting"] = fingerprint(sorted(map(str, setting.items())))
    return Parent(weights, info, record, config.get("model"))


def _content(path: Path) -> dict[str, Any]:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"init_from={path} is neither a run's folder nor one with .safetensors files.")
    if not path.is_dir() and zipfile.is_zipfile(path):
        return load_foreign(path)
    try:
        shards = [safetensors.torch.load_file(file) for file in files]
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"init_from={path} cannot be read as a checkpoint of torch's or as safetensors.") from error
    weights = {name: each for shard in shards for name, each in shard.items()}
    if len(weights) < sum(map(len, shards)):
        raise InputError(f"init_from={path} holds several models: {', '.join(f.name for f in files)}. Name one file.")
    return weights
