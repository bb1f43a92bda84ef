"""Forecasts for a user's file, and the network for use without Lehr."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lehr.core import Prediction, Table
from lehr.core.figures import save_figure
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.files.rows import TableOptions
from lehr.tasks.trajectory.data import warn_of_odd_pace
from lehr.tasks.trajectory.network import ForecastNetwork
from lehr.tasks.trajectory.reading import read_recording
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.windows import Past, Tracks, Windows


def read_input(
    path: Path,
    shape: Tracks,
    frame_step: float | None,
    unit: str | float | None,
    columns: list[int | str] | None,
    not_to_be: list[Path | None],
) -> Recording:
    """The observed steps that end at the file's last frame."""
    if any(other and other.resolve() == path.resolve() for other in not_to_be):
        raise InputError(f"{path} is the input. Write to another file.")
    options = TableOptions(**(shape.table_options or {}))
    try:
        recording = read_recording(path, replace(options, columns=columns or options.columns), unit or shape.unit)
    except InputError as error:
        raise InputError(str(error).replace("data.columns", "columns").replace("data.unit", "unit")) from None
    is_present = np.isin(recording.agents, recording.agents[recording.times == recording.times.max()])
    kept = recording.agents[is_present]
    recording = recording.resampled(frame_step or shape.frame_step, ending_at_last_frame=True)
    warn_of_odd_pace(recording, prefix="")
    return recording.where((recording.times > -shape.observed) & np.isin(recording.agents, kept))


def forecast_everyone(
    network: ForecastNetwork, recording: Recording, shape: Tracks, out: Path | None, picture: Path | None
) -> Prediction:
    windows, forecaster = Windows([recording], shape, 1, only_last=True), PlainForecaster(network)
    parts = [forecaster(*windows[indices].past) for indices in torch.arange(len(windows)).split(2048)]
    offsets, probabilities = (torch.cat(part).double().numpy() for part in zip(*parts, strict=True))
    present = recording.where(recording.times == 0)
    paths = present.positions[:, None, None] + offsets
    table = Table(
        ("id", "sample", "step", "x", "y", "probability"),
        [
            (recording.ids[agent], sample, step, x, y, chance)
            for agent, samples, chances in zip(
                present.agents, (paths / recording.metres_per_unit).round(6), probabilities.round(8), strict=True
            )
            for sample, (path, chance) in enumerate(zip(samples.tolist(), chances.tolist(), strict=True))
            for step, (x, y) in enumerate(path, start=1)
        ],
    )
    if picture:
        from lehr.tasks.trajectory.pictures import crowd_picture

        save_figure(crowd_picture(recording, paths, probabilities), picture)
    title = f"Forecasts for {len(paths):,} people" + " from a model of a synthetic crowd" * shape.synthetic
    if out is None:
        return Prediction(title, table)
    write_output(out, table.to_csv())
    return Prediction(title, Table(("file", "people", "samples", "steps"), [(str(out), *paths.shape[:3])]))


class PlainForecaster(nn.Module):
    """From the tensors of `Past` to each class's offsets and probability, the likeliest first."""

    def __init__(self, network: ForecastNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, positions: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        forecast = self.network(Past(positions * seen[..., None], seen))
        log_prior, order = forecast.log_prior.sort(descending=True, stable=True)
        return forecast.in_world().gather(1, order[..., None, None].expand_as(forecast.means)), log_prior.exp()


def export_network(network: ForecastNetwork, shape: Tracks, folder: Path) -> None:
    size = (3, 1 + shape.neighbours, shape.observed)
    any_batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(*size, 2), torch.ones(size, dtype=torch.bool)
        program = torch.export.export(PlainForecaster(network), example, dynamic_shapes=(any_batch, any_batch))
        torch.export.save(program, folder / "forecaster.pt2")
    settings = {
        "usage": "offsets, probabilities = torch.export.load('forecaster.pt2').module()(positions, seen)",
        "positions": "(batch, 1 + neighbours, observed, 2) metres from the person's present position; the person, "
        "then the neighbours within the radius, nearest first",
        "seen": "(batch, 1 + neighbours, observed) bool",
        **{name: getattr(shape, name) for name in ("observed", "predicted", "neighbours", "radius", "synthetic")},
    }
    (folder / "model.json").write_text(json.dumps(settings, indent=2) + "\n")
