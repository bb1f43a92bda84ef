"""The sentences under a table: whether the best group's lead is real, and what weakens the figures."""

from collections.abc import Sequence

from lehr.reports.grouping import Comparison
from lehr.reports.naming import folders, label


def verdict(comparison: Comparison) -> list[str]:
    """A sentence on whether the best group beats the next by more than noise, if there is a next."""
    metric = comparison.monitor
    if len(groups := [group for group in comparison.groups[:2] if metric in group.metrics]) < 2:
        return []
    if (lead := groups[0].against(groups[1], metric)) is None:
        needed = "two folds or more that both have" if comparison.folds else "two seeds or more of each"
        return [f"The best group cannot be told from the next: that takes {needed}."]
    is_ahead = (lead.mean > 0) == (comparison.runs[0].config["monitor"]["mode"] == "max")
    words = "cannot be told from" if lead.p >= 0.05 else "is ahead of" if is_ahead else "is, where they pair, behind"
    return [f"On {metric}, the best group {words} the next ({lead.test}, p = {lead.p:.2g})."]


def caveats(comparison: Comparison) -> list[str]:
    """What weakens the figures. These also go into a paper's caption."""
    notes, groups = [], comparison.groups
    if comparison.has_changed_data:
        notes.append("The data has changed between runs of one fold, so the folds are not pooled.")
    if comparison.folds and len({frozenset(group.own_folds) for group in groups}) > 1:
        notes.append("The groups do not all have the same folds, so their means are of different examples.")
    if not comparison.folds and any(len({run.seed for run in group.runs}) < len(group.runs) for group in groups):
        notes.append("Some groups hold the same seed twice, so their intervals are too narrow.")
    return notes


def gaps(comparison: Comparison, metrics: Sequence[str]) -> list[str]:
    """Name what is missing from the figures for these metrics."""
    notes, (best, *others) = [], comparison.groups
    for group in comparison.groups if comparison.folds else ():
        if lacking := sorted(set(range(comparison.folds or 0)) - group.own_folds):
            name = label(comparison, group) if others else "The group"
            notes.append(f"{name} lacks fold{'s' * (len(lacking) > 1)} {', '.join(map(str, lacking))}.")
    for metric in metrics:
        groups = (group for group in comparison.groups if metric in group.metrics)
        if without := [run.folder.path for group in groups for run in group.runs if metric not in run.metrics]:
            notes.append(f"Left out of {metric}, for want of a finite value: {folders(without)}")
    for group in others:
        found = filter(None, (group.against(best, metric) for metric in metrics))
        if unmatched := dict.fromkeys(path for each in found for path in each.unmatched):
            notes.append(f"Without a partner in the test of {label(comparison, group)}: {folders(unmatched)}")
    return notes


def notes(comparison: Comparison, metrics: Sequence[str]) -> list[str]:
    found = [*verdict(comparison), *caveats(comparison), *gaps(comparison, metrics)]
    if (best := comparison.groups[0].best_run) and len(comparison.runs) > 1:
        value = best.metrics[comparison.monitor]
        found.append(f"The best group's best run is {folders([best.folder.path])} ({comparison.monitor} {value:.4f}).")
    return found


def method(comparison: Comparison, spread: str) -> str:
    """What "mean ± spread" is."""
    over = "folds, each averaged over its seeds" if comparison.folds else "seeds"
    if spread == "std":
        return f"Mean ± standard deviation over {over}."
    corrected = "; the interval is corrected for shared training data" if comparison.folds else ""
    return f"Mean ± half the 95% confidence interval over {over}{corrected}."
