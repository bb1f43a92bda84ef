"""A job on its node. On a signal it saves first, and is requeued only then, unless the scheduler is ending it."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass

import submitit

from lehr.signals import STOP_SIGNALS, ignore_stop_signals
from lehr.sweeps import slurm
from lehr.sweeps.launchers import Signalled


@dataclass(frozen=True)
class ScheduledJob(submitit.helpers.Checkpointable):
    work: Callable[[], str | None]
    """While it has something to save it takes the signals itself, and it answers one with `SystemExit`."""
    variables: dict[str, str]

    def __call__(self) -> str | None:
        os.environ.update(self.variables)
        place = submitit.JobEnvironment()
        warning = signal.Signals[f"SIG{place.USR_SIG}"]
        requeue = signal.getsignal(warning)  # submitit's, which leaves a job only Slurm's KillWait to save in
        received: list[int] = []

        def leave(number: int, frame: object) -> None:
            received.append(number)
            if len(received) == 1:
                raise Signalled(number)

        try:
            for number in STOP_SIGNALS:
                signal.signal(number, leave)
            fault = self.work()
            if not received:  # a library may have made a fault of `Signalled`
                return fault
        except Signalled:
            pass
        except SystemExit as stop:
            received.append(stop.code - 128 if isinstance(stop.code, int) and stop.code > 128 else signal.SIGTERM)
        finally:
            ignore_stop_signals()
        if place.global_rank:
            return None  # an exit code could make srun kill rank 0
        if callable(requeue) and (_is_still_running(place.job_id) if place.cluster == "slurm" else warning in received):
            requeue(warning, None)
        sys.exit(128 + received[0])


def _is_still_running(job_id: str) -> bool:
    """True after Slurm's warning of a time limit, and false after scancel, which requeueing would undo."""
    entry = (slurm.listing() or {}).get(job_id)
    return entry is not None and entry.state == "RUNNING"
