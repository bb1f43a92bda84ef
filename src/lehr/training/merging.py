"""Several runs' weights as a new run: their mean (Wortsman et al. 2022), or a random crossover."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from lehr.config import Catalog, amend
from lehr.config.signatures import take_options
from lehr.core import Task, streams
from lehr.errors import InputError
from lehr.files.atomic import reporting_write_errors
from lehr.storage.folder import RunFolder
from lehr.training.lifecycle import Outcome, start_from
from lehr.training.stored import CheckpointChoice, load_task
from lehr.values import differences, flatten, spelled


@dataclass(frozen=True, kw_only=True)
class MergeOptions(CheckpointChoice):
    out: Path
    method: Literal["mean", "crossover"] = "mean"
    seed: NonNegativeInt = 0


def merged(weights: Sequence[Tensor], method: str, generator: torch.Generator) -> Tensor:
    """The mean of one weight, or a crossover: each element from a random run. Integers are the first run's."""
    if not weights[0].is_floating_point():
        return weights[0]
    stacked = torch.stack(list(weights))
    if method == "mean":
        return stacked.double().mean(0).to(stacked.dtype)
    return stacked.gather(0, torch.randint(len(stacked), (1, *stacked.shape[1:]), generator=generator))[0]


def merge(folders: Sequence[RunFolder], arguments: Sequence[str], catalog: Catalog) -> Outcome:
    """The new run has the first one's config and no training steps. It is validated and tested like any other."""
    options, overrides = take_options(MergeOptions, arguments)
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        raise InputError(f"out={options.out} exists. Name a new folder.")
    tasks = [load_task(folder, catalog, options.checkpoint) for folder in folders]
    first, free = folders[0], ("pretrained", "first_stage", *getattr(tasks[0], "schedulable", ()))
    for folder, task in zip(folders[1:], tasks[1:], strict=True):
        changed = differences(first.read_config()["model"], folder.read_config()["model"], ignoring=free)
        for key, (mine, theirs) in changed.items():
            raise InputError(f"model.{key} is {spelled(mine)} in {first.path}, but {spelled(theirs)} in {folder.path}.")
        if len({flatten(each.read_config()).get("data.fold") for each in (first, folder)}) > 1:
            raise InputError(f"{first.path} and {folder.path} are of different folds, so each trained on the other's.")
        shapes = [{name: weight.shape for name, weight in each.state_dict().items()} for each in (tasks[0], task)]
        if (isinstance(task, Task) and task.vocabulary() != tasks[0].vocabulary()) or shapes[0] != shapes[1]:
            raise InputError(
                f"{first.path} and {folder.path} have different vocabularies or sizes, so they cannot be merged."
            )
    states, generator = [task.state_dict() for task in tasks], streams.generator(options.seed, "crossover")
    weights = {name: merged([state[name] for state in states], options.method, generator) for name in states[0]}
    stage = [f"model.first_stage={first.first_stage.path}"] if getattr(tasks[0], "first_stage_type", None) else []
    untrained = [f"trainer.{each}" for each in ("max_steps=0", "devices=1", "num_nodes=1", "accelerator=auto")]
    config = amend(first.read_config(), [*untrained, "logger=none", *stage, *overrides], catalog)
    command = ["lehr", "average", *(str(folder.path) for folder in folders), *arguments]
    with reporting_write_errors(options.out):
        options.out.parent.mkdir(parents=True, exist_ok=True)
        # Made aside: cut short, it would otherwise be a run that resumes from random weights.
        with tempfile.TemporaryDirectory(prefix=".average-", dir=options.out.parent) as aside:
            outcome = start_from(weights, config | {"run_dir": str(Path(aside, "run"))}, catalog, command)
            outcome.folder.write_config(outcome.folder.read_config() | {"run_dir": str(options.out)})
            outcome.folder.path.replace(options.out)
    return replace(outcome, folder=RunFolder(options.out))
