"""Letting a config into a folder: setting a new run up, or making sure that it is the run that is there."""

import shlex
from collections.abc import Sequence
from typing import Any

from lehr.config import Catalog, Config
from lehr.core.data import SPLITS
from lehr.errors import DamagedFile, InputError
from lehr.files.atomic import set_aside
from lehr.storage.checkpoints import keep_info, save_tensors
from lehr.storage.configs import JUDGE_KEYS, LIMIT_KEYS, READING_KEYS
from lehr.storage.folder import RunFolder
from lehr.storage.identity import Identity
from lehr.storage.records import new_record
from lehr.training import stages
from lehr.training.assembly import Assembly
from lehr.training.checkpointing import limits
from lehr.training.plan import Plan, check_stored
from lehr.training.provenance import keep_uncommitted, provenance
from lehr.values import differences, flatten, is_under, spelled


def admit(
    folder: RunFolder,
    assembly: Assembly,
    catalog: Catalog,
    command: Sequence[str],
    free_keys: Sequence[str],
    run_id: str | None = None,
) -> bool:
    """Set a new run up in the locked folder, or refuse a config or data that differs from the run there.

    Only `free_keys` may differ. It returns whether any work is left.
    """
    if not folder.holds_run:
        _set_up(folder, assembly, command, run_id)
    record, steps = folder.read_record(), assembly.plan.trainer.max_steps
    config: Config = _stored_config(folder, assembly, command) | {"logger": None, "run_dir": str(folder.path)}
    judges = _other_judges(config, assembly.plan.as_config())
    gone = {name: each for name, each in (config.get("callbacks") or {}).items() if name not in assembly.plan.callbacks}
    # Checked anew, so that a key which is newer than the run gets its default.
    stored = check_stored(config | {"callbacks": (config.get("callbacks") or {}) | dict.fromkeys(gone)}, catalog)
    config = stored.as_config()
    free_keys = (*free_keys, *READING_KEYS * assembly.has_splits)
    if changed := judges | differences(
        config | {"callbacks": config["callbacks"] | gone}, assembly.plan.as_config(), ignoring=free_keys
    ):
        lines = [f"{key} is {spelled(old)} there, and {spelled(new)} here" for key, (old, new) in changed.items()]
        remedy = "Choose another run_dir for another config."
        if any(is_under(key, (*LIMIT_KEYS, "schedules")) for key in changed):
            remedy += f" To extend this run: {extend_command(folder, stored, catalog)}"
        raise InputError("\n".join([f"{folder.path} holds a run with another config:", *lines[:8], remedy]))
    if assembly.has_splits and (then := record["data"].get("fingerprint")) not in (None, now := assembly.fingerprint):
        raise InputError(
            f"the data has changed since {folder.path} began{or_reads_differently(folder)}:\n"
            f"its fingerprint was {then}, and is {now}.\n"
            "A run cannot go on with other examples. Point data.path at the original, or start a new run."
        )
    if 0 <= steps < record["step"] and steps != stored.trainer.max_steps:
        raise InputError(f"trainer.max_steps={steps}, but the run is at {record['step']}.")
    if 0 < (epochs := assembly.plan.trainer.max_epochs or 0) < record.get("epoch", 0):
        raise InputError(f"trainer.max_epochs={epochs:g}, but the run has done {record['epoch']}.")
    _repair(folder, assembly)
    if has_work := record["status"] != "finished" or limits(stored) != limits(assembly.plan):
        folder.require_last_step()
    return has_work


def _other_judges(stored: Config, config: Config) -> dict[str, tuple[Any, Any]]:
    """The judges whose version differs from the stored one. A run from before there were judges may get one."""
    old, new = flatten(stored), flatten(config)
    pairs = {key: (old[key], new.get(key)) for key in JUDGE_KEYS if key in old}
    return {key: pair for key, pair in pairs.items() if len({str(each).rpartition("@")[2] for each in pair}) > 1}


def _stored_config(folder: RunFolder, assembly: Assembly, command: Sequence[str]) -> Config:
    """The run's config. If that is lost, only the very command that started the run can give it again."""
    try:
        return folder.read_own_config()
    except DamagedFile:
        if len(command) < 2 or list(command) != folder.read_record()["command"]:
            raise
    folder.warn(f"{folder.config_path} is damaged or missing. It is written again, from the run's own command.")
    set_aside(folder.config_path)
    folder.write_config(assembly.plan.as_config())
    return folder.read_own_config()


def _repair(folder: RunFolder, assembly: Assembly) -> None:
    folder.repair()
    record = folder.read_record()
    if "fingerprint" not in record["data"]:
        folder.warn("With the run's record, its data's fingerprint was lost. The data is taken to be unchanged.")
        folder.write_record(provenance(assembly.plan.trainer) | record | {"data": _described(assembly)})
    if assembly.has_splits:
        keep_info(folder, vars(assembly.data.splits.info), record["id"])


def or_reads_differently(folder: RunFolder) -> str:
    """A further cause of another fingerprint, for a run from before the readers changed."""
    if "reading" in folder.read_record():
        return ""
    return ", or this version of Lehr reads it differently (see `lehr inspect`)"


def resume_command(folder: RunFolder, catalog: Catalog) -> str:
    return shlex.join(["lehr", "resume", str(folder.path), *catalog.as_arguments()])


def extend_command(folder: RunFolder, plan: Plan, catalog: Catalog) -> str:
    if plan.model.given is not None:
        return "call lehr.fit again, with a higher max_epochs or max_steps."
    return f"{resume_command(folder, catalog)} trainer.{'max_epochs' if plan.trainer.max_epochs else 'max_steps'}=N"


def _set_up(folder: RunFolder, assembly: Assembly, command: Sequence[str], run_id: str | None) -> None:
    record: dict[str, Any] = new_record(_described(assembly), run_id) | {"command": list(command), "reading": 2}
    if folder.record_path.exists():
        folder.warn(f"{folder.path} was damaged before its first checkpoint, so the run starts again.")
        set_aside(folder.record_path)
    folder.write_config(assembly.plan.as_config())
    if assembly.has_splits:
        save_tensors(vars(assembly.data.splits.info), folder.info_path, Identity(record["id"]))
    if source := stages.named_run(assembly.plan):
        stages.copy_run(source, folder.first_stage)
    assembly.read_parent(folder)
    if assembly.warm_start:
        assembly.warm_start.parent.keep_in(folder)
        record["parent"] = assembly.warm_start.parent.record
    keep_uncommitted(folder, record := record | provenance(assembly.plan.trainer))
    folder.write_record(record)


def _described(assembly: Assembly) -> dict[str, Any]:
    data: dict[str, Any] = {"fingerprint": assembly.fingerprint}
    if assembly.has_splits:
        data |= {name: len(getattr(assembly.data.splits, name)) for name in SPLITS} | assembly.data.splits.counts
    return data
