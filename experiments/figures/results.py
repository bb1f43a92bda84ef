"""results.jsonl, the raw figures. A line is one setting of a study with each seed's values, or one benchmark."""

import json
import platform
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

ROOT = Path(__file__).absolute().parents[2]
PATH = ROOT / "experiments/results.jsonl"

Line = dict[str, Any]


def read() -> list[Line]:
    return [json.loads(line) for line in PATH.read_text("utf-8").splitlines()] if PATH.exists() else []


def record(lines: Iterable[Line]) -> None:
    """A study replaces its earlier lines, and a benchmark those of the same processor."""

    def identity(line: Line) -> tuple[str, ...]:
        return ("study", line["study"]) if "study" in line else ("benchmark", line["benchmark"], line["cpu"])

    new = list(lines)
    with FileLock(PATH.with_suffix(".lock")):
        kept = [line for line in read() if identity(line) not in set(map(identity, new))]
        texts = (json.dumps(line, ensure_ascii=False) + "\n" for line in sorted(kept + new, key=identity))
        PATH.write_text("".join(texts), "utf-8")


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def processor() -> str:
    """Its name, and the vector instructions that torch uses on it."""
    import torch

    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{found[1] if found else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"


def commit() -> str:
    return subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=ROOT, text=True).strip()
