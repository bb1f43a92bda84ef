"""A sweep's folder: sweep.json, a numbered run folder for each job, and for a search its study."""

import json
import re
import secrets
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

from lehr.config import Catalog
from lehr.errors import InputError
from lehr.files.atomic import write_atomically
from lehr.storage.folder import FORMAT, RunFolder, read_versioned

_PLAIN = re.compile(r"\+*(hydra\.)?launcher\.(?!setup|additional|srun|python)\w+=[\w:,.-]+")


class SweepFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.record_path = self.path / "sweep.json"
        self.study_path = self.path / "study.journal"
        self.preset_path = self.path / "conf" / "experiment" / "best.yaml"

    @classmethod
    def fresh(cls, model_name: str) -> "SweepFolder":
        return cls(Path("runs", model_name, f"sweep-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"))

    def job(self, number: int) -> RunFolder:
        return RunFolder(self.path / f"{number:03}")

    def status_of(self, number: int) -> str | None:
        return self.job(number).read_record()["status"] if self.job(number).holds_run else None

    def read_record(self) -> dict[str, Any]:
        return read_versioned(self.record_path, {"arguments": list, "identity": dict, "errors": dict, "seconds": float})

    def stored_arguments(self) -> list[str]:
        """Someone else's sweep is data: it may not read the environment, nor give a scheduler commands to run."""
        arguments = [str(argument) for argument in self.read_record()["arguments"]]
        for argument in arguments:
            if "$" in argument or (
                re.search("launcher[.:]|sweep.params|sweep.cases", argument) and not _PLAIN.fullmatch(argument)
            ):
                raise InputError(f"{self.record_path} holds `{argument}`. To carry it on, type its command again.")
        return arguments

    def write_record(self, record: dict[str, Any]) -> None:
        write_atomically(self.record_path, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def resume_command(self, catalog: Catalog) -> str:
        return shlex.join(["lehr", "resume", str(self.path), *catalog.as_arguments()])
