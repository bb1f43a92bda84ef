"""Results on standard output."""

import json
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lehr.config import Catalog
from lehr.storage.folder import tested_names

if TYPE_CHECKING:
    from lehr.training.lifecycle import Outcome


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """Columns that line up, with numbers to the right."""
    texts = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    is_number = [any(type(value) in (int, float) for value in column) for column in zip(*rows, strict=True)]
    for row in texts:
        cells = zip(row, widths, is_number, strict=True)
        print("  " + "  ".join(text.rjust(n) if right else text.ljust(n) for text, n, right in cells).rstrip())


def _cell(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {True: "yes", False: "no", None: ""}[value]
    if isinstance(value, float) and 0 < abs(value) < 0.01:  # four decimals would leave two digits or fewer
        return f"{value:.3g}"
    return f"{value:.4f}" if isinstance(value, float) else printable(str(value))


def printable(text: str) -> str:
    """Control characters in a user's text are shown, not sent to the terminal."""
    return "".join(repr(c)[1:-1] if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in text)


def print_summary(outcome: "Outcome | None", catalog: Catalog) -> None:
    if outcome is None:
        return
    record, run = outcome.folder.read_record(), str(outcome.folder.path)
    reason = f" ({record['stop_reason']})" if record.get("stop_reason") else ""
    seconds = record["timing"]["train_seconds"]
    print(f"\nFinished at step {record['step']:,}{reason}, after {seconds:.1f} s of training.")
    tested = tested_names(record)
    print(f"{'Test results' if tested else 'Metrics'} of the best checkpoint, from step {record['best_step']:,}:")
    print_table([(name, record["metrics"][name]) for name in tested or record["metrics"]])
    example = outcome.prediction_example
    command = ["predict", run, *example] if example is not None else ["eval" if tested else "report", run]
    print(f"Run:  {run}\nNext: {printable(shlex.join([_lehr(), *command, *catalog.as_arguments()]))}")


def _lehr() -> str:
    """The command as this user can type it: after `make train`, the environment is not active."""
    script = Path(sys.executable).with_name("lehr")
    if shutil.which("lehr") or not script.exists():
        return "lehr"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
