"""The content of run.json, format 1. docs/runs.md describes each key."""

import json
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lehr.errors import DamagedFile, InputError

FORMAT = 1

RECORD_KEYS = {"status": str, "step": int, "id": str, "metrics": dict, "data": dict, "timing": dict}


def read_versioned(path: Path, required: dict[str, type]) -> dict[str, Any]:
    """A JSON record in a format that this version reads."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise DamagedFile(f"{path} is missing.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DamagedFile(f"{path} is damaged.") from error
    return checked(record, required, path)


def checked(record: Any, required: dict[str, type], path: Path) -> dict[str, Any]:
    version = record.get("format") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path.parent} has format {version}, newer than this Lehr's {FORMAT}. Upgrade Lehr.")
    if version != FORMAT or not all(isinstance(record.get(key), kind) for key, kind in required.items()):
        raise DamagedFile(f"{path} is damaged, or is not from Lehr.")
    return record


def new_id() -> str:
    """A random id for a run, which its W&B run shares."""
    return secrets.token_hex(6)


def new_record(data: dict[str, Any], run_id: str | None = None) -> dict[str, Any]:
    """The record of a run that is about to begin. `data` has its data's fingerprint and counts."""
    return {
        "status": "running",
        "step": 0,
        "id": run_id or new_id(),
        "metrics": {},
        "data": data,
        "timing": {"train_seconds": 0.0},
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def tested_names(record: dict[str, Any]) -> list[str]:
    """Which of a record's metrics are from the test. A plain module may give them any name."""
    listed = record.get("tested")
    return [
        name for name in record["metrics"] if name.startswith("test/") or (isinstance(listed, list) and name in listed)
    ]


def with_test_metrics(record: dict[str, Any], tested: dict[str, float]) -> dict[str, Any]:
    """A record's fields after a test. A name that validation has too gets "test/" before it."""
    earlier = {name: value for name, value in record["metrics"].items() if name not in tested_names(record)}
    named = {f"test/{name}" if name in earlier else name: value for name, value in tested.items()}
    return {"metrics": earlier | named, "tested": list(named)}
