"""Pictures of histories and forecasts."""

import math
from collections.abc import Callable
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lehr.core.figures import as_typed, new_figure
from lehr.tasks.trajectory.background import Background
from lehr.tasks.trajectory.kinds import UNKNOWN
from lehr.tasks.trajectory.network import Forecast
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Batch, DetailedBatch, Tracks, Windows, kinds_of

_MOST_AT_ONCE = 100


def forecast_grid(batch: Batch | DetailedBatch, forecast: Forecast, shape: Tracks) -> Figure:
    figure, grid = new_figure(10, 10, rows=3, columns=3)
    paths = np.pad(forecast.in_world().numpy(), ((0, 0), (0, 0), (1, 0), (0, 0)))
    for i, axes in enumerate(grid):
        if i >= len(paths):
            axes.set_axis_off()
            continue
        own, *others = (track[seen].numpy() for track, seen in zip(*(part[i] for part in batch.past), strict=True))
        axes.add_collection(LineCollection(others, color="0.75", label="neighbours"))
        axes.plot(*np.array([track[-1] for track in others if len(track)]).reshape(-1, 2).T, ".", color="0.75")
        _draw_forecasts(axes, paths[i, None], forecast.log_prior[i, None].exp().numpy())
        axes.plot(*own.T, "o-", color="black", markersize=3, label="seen")
        axes.plot(*batch.future[i, 0].T, "o", color="tab:orange", markersize=3, label="truth")
        axes.set_aspect("equal", "datalim")
        axes.yaxis.set_inverted(shape.in_pixels)
        if shape.kinds and (kinds := kinds_of(batch)) is not None:
            axes.set_title(as_typed((UNKNOWN, *shape.kinds)[kinds[i, 0]]))
    unit = "pixels" if shape.in_pixels else "metres"
    figure.suptitle(f"Test windows{' of a synthetic crowd' * shape.synthetic}, in {unit}")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def tracks_picture(parts: dict[str, list[Recording]], background: Background | None) -> Figure:
    """The first recordings' tracks, coloured by split."""
    names = list(dict.fromkeys(each.name for row in zip_longest(*parts.values()) for each in row if each))[:6]
    rows, columns = math.ceil(len(names) / 3), min(3, len(names))
    figure, grid = new_figure(4.5 * columns, 4.5 * rows, rows, columns)
    for axes, name in zip(grid, names, strict=False):
        for (split, recordings), colour in zip(parts.items(), ("0.6", "tab:blue", "tab:orange"), strict=True):
            shown = (each for each in recordings if each.name == name and len(each.times))
            tracks = [track for each in shown for track in _tracks(each, background)]
            axes.add_collection(LineCollection(tracks[:300], color=colour, linewidth=0.8, label=split))
        axes.set_title(as_typed(name))
        _frame(axes, next(each for part in parts.values() for each in part if each.name == name), background)
    for axes in grid[len(names) :]:
        axes.set_axis_off()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def busiest_moment(windows: Windows, model: Callable[..., Forecast], shape: Tracks) -> Figure:
    recording, indices, rows = windows.busiest(_MOST_AT_ONCE)
    batch, present, now = windows[indices], recording.positions[rows, None], recording.times[rows[0]]
    forecast = model(batch.past, kinds_of(batch))
    paths, truth = present[:, None] + forecast.in_world().numpy(), present + batch.future[:, 0].numpy()
    is_shown = np.isin(recording.agents, recording.agents[rows]) & (recording.times <= now)
    seen = recording.where(is_shown & (recording.times > now - shape.observed))
    figure = crowd_picture(
        seen, paths, forecast.log_prior.exp().numpy(), Background.if_usable(shape, [recording]), truth
    )
    figure.suptitle(f"The busiest moment of the test, in {as_typed(recording.name)}")
    return figure


def crowd_picture(
    seen: Recording,
    paths: np.ndarray,
    probabilities: np.ndarray,
    background: Background | None,
    truth: np.ndarray | None = None,
) -> Figure:
    """`paths` begin at the latest time of `seen`. Over a background, everything is in its file's coordinates."""
    figure, (axes,) = new_figure(9, 8)
    placed = seen.as_in_file if background else np.asarray
    present = placed(seen.positions[seen.times == seen.times.max()])
    starts = np.broadcast_to(present[:, None, None], (*paths.shape[:2], 1, 2))
    _draw_forecasts(axes, np.concatenate([starts, placed(paths)], axis=2), probabilities)
    axes.add_collection(LineCollection(_tracks(seen, background), color="black", label="seen"))
    axes.scatter(present[:, 0], present[:, 1], 14, "black", zorder=3)
    if truth is not None:
        axes.plot(*placed(truth).reshape(-1, 2).T, "o", color="tab:orange", markersize=2, label="truth")
    _frame(axes, seen, background)
    axes.legend()
    return figure


def _tracks(recording: Recording, background: Background | None) -> list[np.ndarray]:
    positions = recording.as_in_file(recording.positions) if background else recording.positions
    return np.split(positions, 1 + np.flatnonzero(~recording.continues()))


def _frame(axes: Axes, recording: Recording, background: Background | None) -> None:
    """In pixels, y points down."""
    if background:  # paled, so that lines stand out from it
        axes.imshow(background.picture, extent=background.extent, alpha=0.6, zorder=0)
        axes.set(xlim=background.extent[:2], ylim=background.extent[2:])
        return
    unit = "pixels" if recording.in_pixels else "metres"
    axes.set(xlabel=unit, ylabel=unit)
    axes.set_aspect("equal", "datalim")
    axes.autoscale()
    axes.yaxis.set_inverted(recording.in_pixels)


def _draw_forecasts(axes: Axes, paths: np.ndarray, probabilities: np.ndarray) -> None:
    opacities = 0.1 + 0.5 * (probabilities / probabilities.max(1, keepdims=True)).flatten()
    colours = [(0.12, 0.47, 0.71, opacity) for opacity in opacities.tolist()]
    axes.add_collection(LineCollection([*paths.reshape(-1, *paths.shape[2:])], colors=colours, label="forecasts"))
    likeliest = paths[np.arange(len(paths)), probabilities.argmax(1)]
    axes.add_collection(LineCollection([*likeliest], color="navy", linewidth=2, label="most likely"))
    axes.autoscale()
