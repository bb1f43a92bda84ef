"""Which run a checkpoint or a data.pt is of. It is a JSON file inside torch's archive, so reading it needs no torch."""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lehr.credentials import hidden

_MEMBER = "archive/lehr.json"  # torch wants every member in its own folder, and passes over those that it does not know


@dataclass(frozen=True)
class Identity:
    id: str
    config: str = ""
    """The text of config.yaml."""
    record: dict[str, Any] | None = None
    """The content of run.json, as it is once the checkpoint has been saved."""

    def add_to(self, path: Path) -> None:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_MEMBER), json.dumps(hidden(asdict(self))))


def identity_of(path: Path) -> Identity | None:
    """The identity in a file; None if that is missing, damaged, or from before files had one."""
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read(_MEMBER))
        return Identity(stored["id"], stored["config"], stored["record"])
    except Exception:  # a damaged archive fails in many ways
        return None
