"""The jobs of a search's trials, where a trial may be several runs that differ by seed or fold."""

import statistics
from collections import deque
from collections.abc import Iterator, Sequence

from lehr.storage.study import Trial
from lehr.sweeps.jobs import Outcome

_Job = tuple[int, list[str], Trial]


class TrialJobs(Iterator[_Job]):
    """Gives each job's number, arguments and trial. With n replicates, trial t is the n jobs from t × n.

    A trial's first job goes ahead alone, so one that is pruned or fails there costs one run and leaves no finished
    ones. The others follow once it has `ended`, so this may have jobs again after it has had none.
    """

    def __init__(self, trials: Iterator[tuple[Trial, list[str]]], replicates: Sequence[Sequence[str]]) -> None:
        self.trials, self.replicates = trials, replicates
        self.ready: deque[_Job] = deque()
        self.open: dict[int, tuple[list[_Job], list[Outcome]]] = {}

    def __next__(self) -> _Job:
        if self.ready:
            return self.ready.popleft()
        trial, own = next(self.trials)
        numbered = enumerate(self.replicates, trial.number * len(self.replicates))
        first, *others = ((number, [*own, *more], trial) for number, more in numbered)
        self.open[trial.number] = others, []
        return first

    def ended(self, number: int, outcome: Outcome) -> Outcome | None:
        """The trial's outcome, once this job has settled it. A mean that lacks a run would flatter, so that fails."""
        trial, place = divmod(number, len(self.replicates))
        others, outcomes = self.open[trial]
        outcomes.append(outcome)
        if place == 0 and not (others and outcome.values):
            del self.open[trial]
            return outcome
        self.ready += others if place == 0 else ()
        if len(outcomes) < len(self.replicates):
            return None
        del self.open[trial]
        if not all(each.values for each in outcomes):
            return Outcome("failed")
        means = [statistics.fmean(column) for column in zip(*(each.values for each in outcomes), strict=True)]
        return Outcome("finished", means, f"the mean of its {len(outcomes)} runs is {means[0]:.4f}")
