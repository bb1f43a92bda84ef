"""`lehr train -m`, and `lehr resume` on a sweep."""

import shlex
from collections.abc import Sequence

from lehr.cli import report
from lehr.config import Catalog
from lehr.errors import RunError
from lehr.sweeps.training import TrainingSweeper


def sweep(arguments: Sequence[str], catalog: Catalog) -> None:
    sweeper = TrainingSweeper(arguments, catalog)
    faults = sweeper.sweep()
    report.show([sweeper.folder.path], most_rows=20)
    print(f"\nNext: {shlex.join(['lehr', 'report', str(sweeper.folder.path), '--html', 'report.html'])}")
    if faults:
        raise RunError(f"{len(faults)} of the sweep's jobs failed. Each job's train.log has the details.")
