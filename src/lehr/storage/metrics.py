"""metrics.jsonl: one JSON object a line, each with its "step"."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lehr.files.atomic import reporting_write_errors, write_atomically


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a log. One that a kill cut short is left out."""
    return list(_whole_lines(path.read_bytes())) if path.exists() else []


def _whole_lines(content: bytes) -> Iterator[dict[str, Any]]:
    for text in content.split(b"\n")[:-1]:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if isinstance(line, dict) and isinstance(line.get("step"), int):
            yield line


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def rewind(self, step: int | None) -> None:
        """Keep what a run has logged when it saves at `step`; with None, nothing. The rest will be logged again."""
        lines = [] if step is None else [line for line in read_metrics(self.path) if line["step"] <= step]
        kept = [line for line in lines if not any(key.startswith("test/") for key in line)]
        write_atomically(self.path, "".join(map(_text, kept)))

    def append(self, step: int, values: dict[str, float]) -> None:
        with reporting_write_errors(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(_text({"step": step} | values))

    def sync(self) -> None:
        """Before a checkpoint: lines that it takes for granted must outlast a power cut, as it does."""
        with reporting_write_errors(self.path), self.path.open("a") as file:
            os.fsync(file.fileno())


def _text(line: dict[str, Any]) -> str:
    return json.dumps(line) + "\n"
