"""Pictures for `Task.media`, made without pyplot's global state or a screen."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def as_typed(label: str, most_characters: int = 40) -> str:
    """A user's label, shortened, that matplotlib will not read as a formula."""
    short = label if len(label) <= most_characters else "…" + label[1 - most_characters :]
    return short.replace("$", r"\$")
