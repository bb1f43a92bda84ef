"""Pictures and tables that show where a classifier goes wrong."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from lehr.core.figures import as_typed, new_figure
from lehr.core.results import Table

_MOST_LABELS_DRAWN = 100


def confusion_matrix(truths: Tensor, guesses: Tensor, names: Sequence[str]) -> Figure:
    """Of very many labels, those are drawn that take part in the most mistakes."""
    mistakes = torch.cat([each[truths != guesses] for each in (truths, guesses)]).bincount(minlength=len(names))
    shown = mistakes.argsort(descending=True, stable=True)[:_MOST_LABELS_DRAWN].sort().values
    size = len(shown)
    places = torch.full((len(names),), size).index_copy(0, shown, torch.arange(size))
    counts = (places[truths] * (size + 1) + places[guesses]).bincount(minlength=(size + 1) ** 2).view(size + 1, -1)
    shares = (counts / counts.sum(1, keepdim=True).clamp(min=1))[:size, :size]
    side, font_size = max(5.5, 3 + 0.14 * size), 9 if size <= 25 else 6.5
    figure, (axes,) = new_figure(side, side)
    axes.imshow(shares.sqrt().numpy(), cmap="Blues", vmin=0, vmax=1)  # the root lets rare mistakes show
    for row, column in counts[:size, :size].nonzero().tolist():
        colour, count = "white" if shares[row, column] > 0.35 else "black", int(counts[row, column])
        axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=font_size - (size > 25))
    labels = [as_typed(names[each]) for each in shown.tolist()]
    axes.set_xticks(range(size), labels, rotation=90, fontsize=font_size)
    axes.set_yticks(range(size), labels, fontsize=font_size)
    part = f", for the {size} labels with the most mistakes" * (size < len(names))
    axes.set(xlabel="predicted", ylabel="true", title=f"Test examples{part}")
    return figure


def reliability(calibration: Tensor) -> Figure:
    """From (3, bins): the number of decisions, the sum of their confidences, and how many were right."""
    counts, confidences, right = calibration[:, calibration[0] > 0]
    figure, (axes,) = new_figure(5, 5)
    axes.plot([0, 1], [0, 1], "--", color="grey", label="calibrated")
    sizes = 10 + 400 * (counts / counts.sum()).sqrt()
    axes.scatter(confidences / counts, right / counts, sizes, alpha=0.8, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence", ylabel="share that is right")
    axes.set_title("Test decisions; a larger dot stands for more")
    axes.legend(loc="lower right")
    return figure


def by_label(counts: Tensor, names: Sequence[str]) -> Table:
    """From (3, labels): how often each was rightly guessed, guessed, and true. The worst comes first."""
    rows = [
        (
            name,
            int(true),
            right / guessed if guessed else None,
            right / true if true else None,
            2 * right / (guessed + true),
        )
        for name, (right, guessed, true) in zip(names, counts.T.tolist(), strict=True)
        if guessed + true
    ]
    return Table(("label", "examples", "precision", "recall", "f1"), sorted(rows, key=lambda row: row[-1]))


def predicted_against_true(truths: Tensor, guesses: Tensor) -> Figure:
    figure, (axes,) = new_figure(5, 5)
    axes.scatter(truths, guesses, 12, alpha=0.5, linewidths=0)
    axes.axline((float(truths[0]),) * 2, slope=1, linestyle="--", color="grey")
    axes.set(xlabel="true", ylabel="predicted", title="Test examples")
    return figure
