"""The files of a published model, from a folder or from the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import Any

from lehr.errors import InputError


def absolute(name: str) -> str:
    """A local path made absolute, so that a run can be resumed from anywhere; a hub name as it is."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() else name


def find_file(name: str, *candidates: str) -> Path | None:
    """The first of these files that the model has. What was downloaded before is used without a network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return next((folder / file for file in candidates if (folder / file).is_file()), None)
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"{name} is neither a model's folder nor a name on the Hugging Face hub.")
    import huggingface_hub

    for offline in (True, False):
        for file in candidates:
            try:
                return Path(huggingface_hub.hf_hub_download(name, file, local_files_only=offline))
            except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError):
                continue
    return None


def require_file(name: str, *candidates: str) -> Path:
    if (path := find_file(name, *candidates)) is None:
        where = "" if Path(name).is_dir() else "\nThere is no such folder, and the Hugging Face hub did not supply it."
        raise InputError(f"cannot find {' or '.join(candidates)} for {name}.{where}")
    return path


def read_settings(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error
