"""Letting a config into a folder: setting a new run up, or making sure that it is the run that is there."""

import secrets
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from lehr.config import Catalog
from lehr.errors import InputError
from lehr.loggers import agent
from lehr.storage.checkpoints import save_tensors
from lehr.storage.folder import RunFolder
from lehr.training import stages
from lehr.training.assembly import Assembly
from lehr.training.plan import check
from lehr.training.provenance import provenance
from lehr.values import differences, spelled


def admit(
    folder: RunFolder, assembly: Assembly, catalog: Catalog, command: Sequence[str], free_keys: Sequence[str]
) -> bool:
    """Call it with the folder locked. It returns whether any work is left."""
    if not folder.holds_run:
        _set_up(folder, assembly, command)
    record, steps = folder.read_record(), assembly.plan.trainer.max_steps
    stored = check(folder.read_config(), catalog).as_config()  # a key that is newer than the run gets its default
    if changed := differences(stored, assembly.plan.as_config(), ignoring=free_keys):
        lines = [f"{key} is {spelled(old)} there, and {spelled(new)} here" for key, (old, new) in changed.items()]
        remedy = "Choose another run_dir for another config."
        if "trainer.max_steps" in changed:
            remedy += f" To extend this run: {resume_command(folder, catalog)} trainer.max_steps=N"
        raise InputError("\n".join([f"{folder.path} holds a run with another config:", *lines[:8], remedy]))
    if (now := assembly.data.splits.fingerprint) != (then := record["data"].get("fingerprint")):
        raise InputError(
            f"the data has changed since {folder.path} began: its fingerprint was {then}, and is {now}.\n"
            "Point data.path at the original, or start a new run."
        )
    if steps < record["step"]:
        raise InputError(f"trainer.max_steps={steps}, but the run is at {record['step']}.")
    return record["status"] != "finished" or stored["trainer"]["max_steps"] != steps


def resume_command(folder: RunFolder, catalog: Catalog) -> str:
    return shlex.join(["lehr", "resume", str(folder.path), *catalog.as_arguments()])


def _set_up(folder: RunFolder, assembly: Assembly, command: Sequence[str]) -> None:
    splits = assembly.data.splits
    folder.write_config(assembly.plan.as_config())
    save_tensors(vars(splits.info), folder.info_path)
    if source := stages.named_run(assembly.plan):
        stages.copy_run(source, folder.first_stage)
    sizes = {"train": len(splits.train), "val": len(splits.val), "test": len(splits.test)}
    folder.write_record(
        {
            "status": "running",
            "step": 0,
            "id": agent.run_id() or secrets.token_hex(6),
            "metrics": {},
            "data": {"fingerprint": splits.fingerprint} | sizes | splits.counts,
            "timing": {"train_seconds": 0.0},
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": list(command),
        }
        | provenance(assembly.plan.trainer)
    )
