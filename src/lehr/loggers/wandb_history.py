"""How much of a run's log W&B has, so that a resumed run gives it each line once.

After a kill W&B may be ahead of the checkpoint, or behind it, since its process holds lines back before it writes or
sends them. So each line carries its place, and W&B's summary has the place of the last one that it kept.
"""

import json
import math
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

PLACE_KEY = "_line"
_HEADER_BYTES, _BLOCK_BYTES = 7, 2**15


class Place(NamedTuple):
    """A line's step, and how many lines of that step come before it."""

    step: int
    number: float

    def next_at(self, step: int) -> "Place":
        return Place(step, self.number + 1 if step == self.step else 0)


START = Place(-1, 0)


def last_place(summary: Mapping[str, Any]) -> Place:
    """Lines from before they carried a place have only their step."""
    return Place(*summary.get(PLACE_KEY) or ((summary["step"], math.inf) if "step" in summary else START))


def parts_of(run_id: str, wandb_folder: Path) -> list[Path]:
    """The file that W&B wrote each time that the run started, the latest first."""
    files = (path for path in wandb_folder.glob("*run-*/*.wandb") if path.stem == f"run-{run_id}")
    return sorted(files, key=lambda path: path.parent.name.removeprefix("offline-"), reverse=True)


def is_for_later(part: Path) -> bool:
    return part.parent.name.startswith("offline-") and not part.with_suffix(".wandb.synced").exists()


def without_cut_parts(parts: list[Path]) -> list[Path]:
    """W&B writes whole blocks until it ends, so a kill cuts a record, at which `wandb sync` gives the whole run up.

    Such a part is renamed. Its lines are in metrics.jsonl, and go into the next one.
    """
    for part in filter(is_for_later, parts):
        size = part.stat().st_size
        if size <= _HEADER_BYTES or (size % _BLOCK_BYTES == 0 and _read(part).get("exit_code") is None):
            part.rename(part.with_suffix(".cut"))
    return [part for part in parts if part.exists()]


def last_place_in(parts: list[Path]) -> Place:
    places = (last_place(_read(part).get("summary", {})) for part in parts)
    return next((place for place in places if place != START), START)


def _read(part: Path) -> dict[str, Any]:
    """A part's summary and exit code, which W&B offers only on its command line."""
    command = [sys.executable, "-P", "-m", "wandb", "leet", "summary", "--keys", f"step,{PLACE_KEY}", str(part)]
    printed = subprocess.run(command, capture_output=True, env=os.environ | {"WANDB_MODE": "offline"}).stdout
    return json.loads(printed or "{}")
