"""The network for use without Lehr."""

import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from lehr.tasks.trajectory.kinds import UNKNOWN
from lehr.tasks.trajectory.network import ForecastNetwork
from lehr.tasks.trajectory.windows import Past, Tracks


class PlainForecaster(nn.Module):
    """From the tensors of `Past` to each class's offsets, probability and perhaps spreads, the likeliest first."""

    def __init__(self, network: ForecastNetwork, scale: float, with_spreads: bool = False) -> None:
        super().__init__()
        self.network, self.scale, self.with_spreads = network, scale, with_spreads

    def forward(self, positions: Tensor, seen: Tensor, kinds: Tensor | None = None) -> tuple[Tensor, ...]:
        forecast = self.network(Past(positions * seen[..., None] / self.scale, seen), kinds).scaled(self.scale)
        log_prior, order = forecast.log_prior.sort(descending=True, stable=True)
        rows = order[..., None, None].expand_as(forecast.means)
        spreads = forecast.deviations.gather(1, rows).square().mean(3).sqrt()
        return (forecast.in_world().gather(1, rows), log_prior.exp(), spreads)[: 2 + self.with_spreads]


def export_network(network: ForecastNetwork, shape: Tracks, folder: Path) -> None:
    size = (3, 1 + shape.neighbours, shape.observed)
    example = {"positions": torch.zeros(*size, 2), "seen": torch.ones(size, dtype=torch.bool)}
    example |= {"classes": torch.zeros(size[:2], dtype=torch.long)} if shape.kinds else {}
    any_batch = ({0: torch.export.Dim("batch")},) * len(example)
    with warnings.catch_warnings(action="ignore"):
        forecaster = PlainForecaster(network, shape.scale)
        program = torch.export.export(forecaster, tuple(example.values()), dynamic_shapes=any_batch)
        torch.export.save(program, folder / "forecaster.pt2")
    settings = {
        "usage": f"offsets, probabilities = torch.export.load('forecaster.pt2').module()({', '.join(example)})",
        "positions": f"(batch, 1 + neighbours, observed, 2) {'pixels' if shape.in_pixels else 'metres'} from the "
        "person's present position; the person, then the neighbours within the radius, nearest first",
        "seen": "(batch, 1 + neighbours, observed) bool",
        **{name: getattr(shape, name) for name in ("observed", "predicted", "neighbours", "radius", "synthetic")},
    }
    if shape.kinds:
        settings["classes"] = "(batch, 1 + neighbours) int64 places in class_names"
        settings["class_names"] = [UNKNOWN, *shape.kinds]
    (folder / "model.json").write_text(json.dumps(settings, indent=2) + "\n")
