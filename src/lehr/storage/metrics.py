"""metrics.jsonl: one JSON object a line, each with its "step"."""

import json
import math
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
        self.length = len(read_metrics(path))

    def rewind(self, length: int, step: float = math.inf) -> None:
        """Keep the lines that there were when a checkpoint was saved. The rest will be logged again.

        If earlier lines have been lost, the checkpoint's `step` keeps later ones from being counted in their place.
        """
        kept = [line for line in read_metrics(self.path)[:length] if line["step"] <= step]
        write_atomically(self.path, "".join(map(_text, kept)))
        self.length = len(kept)

    def append(self, step: int, values: dict[str, float]) -> None:
        with reporting_write_errors(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(_text({"step": step} | values))
        self.length += 1

    def sync(self) -> None:
        """Flush to the disk before a checkpoint, whose lines must outlast a power cut as it does."""
        with reporting_write_errors(self.path), self.path.open("a") as file:
            os.fsync(file.fileno())


def _text(line: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so they are null."""
    values = {name: value if value is None or math.isfinite(value) else None for name, value in line.items()}
    return json.dumps(values) + "\n"
