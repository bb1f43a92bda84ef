"""Pictures of histories and forecasts."""

from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lehr.core.figures import as_typed, new_figure
from lehr.tasks.trajectory.network import Forecast
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Batch


def forecast_grid(batch: Batch, forecast: Forecast, synthetic: bool) -> Figure:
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
    figure.suptitle(f"Test windows{' of a synthetic crowd' * synthetic}, in metres")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def tracks_picture(parts: dict[str, list[Recording]]) -> Figure:
    """The first recordings' tracks, coloured by split."""
    names = list(dict.fromkeys(each.name for row in zip_longest(*parts.values()) for each in row if each))[:6]
    figure, grid = new_figure(
        4.5 * min(3, len(names)), 4.5 * -(-len(names) // 3), -(-len(names) // 3), min(3, len(names))
    )
    for axes, name in zip(grid, names, strict=False):
        for (split, recordings), colour in zip(parts.items(), ("0.6", "tab:blue", "tab:orange"), strict=True):
            shown = (each for each in recordings if each.name == name and len(each.times))
            tracks = [
                track for each in shown for track in np.split(each.positions, 1 + np.flatnonzero(~each.continues()))
            ]
            axes.add_collection(LineCollection(tracks[:300], color=colour, linewidth=0.8, label=split))
        axes.set(title=as_typed(name), xlabel="metres")
        axes.set_aspect("equal", "datalim")
        axes.autoscale()
    for axes in grid[len(names) :]:
        axes.set_axis_off()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def crowd_picture(recording: Recording, paths: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure, (axes,) = new_figure(9, 8)
    present = recording.positions[recording.times == 0]
    starts = np.broadcast_to(present[:, None, None], (*paths.shape[:2], 1, 2))
    _draw_forecasts(axes, np.concatenate([starts, paths], axis=2), probabilities)
    tracks = np.split(recording.positions, 1 + np.flatnonzero(~recording.continues()))
    axes.add_collection(LineCollection(tracks, color="black", label="seen"))
    axes.scatter(present[:, 0], present[:, 1], 14, "black", zorder=3)
    axes.set(xlabel="metres", ylabel="metres")
    axes.set_aspect("equal", "datalim")
    axes.legend()
    return figure


def _draw_forecasts(axes: Axes, paths: np.ndarray, probabilities: np.ndarray) -> None:
    opacities = 0.1 + 0.5 * (probabilities / probabilities.max(1, keepdims=True)).flatten()
    colours = [(0.12, 0.47, 0.71, opacity) for opacity in opacities.tolist()]
    axes.add_collection(LineCollection([*paths.reshape(-1, *paths.shape[2:])], colors=colours, label="forecasts"))
    likeliest = paths[np.arange(len(paths)), probabilities.argmax(1)]
    axes.add_collection(LineCollection([*likeliest], color="navy", linewidth=2, label="most likely"))
    axes.autoscale()
