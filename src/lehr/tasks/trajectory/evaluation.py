"""The forecaster's figures for a batch, in all and for each kind of agent."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lehr.core import Table, Totals
from lehr.tasks.trajectory import metrics, motion
from lehr.tasks.trajectory.kinds import UNKNOWN
from lehr.tasks.trajectory.network import Forecast
from lehr.tasks.trajectory.windows import Batch, DetailedBatch, Tracks

DISTANCES = ("min_ade", "min_fde", "ade", "fde", "constant_velocity_ade", "constant_velocity_fde")
BY_KIND = "by_kind/"
"""Before the name of a total, for the one that has a sum for each kind of agent."""


@dataclass(frozen=True)
class Evaluator:
    shape: Tracks
    kde_samples: int
    region_points: int
    miss_distance: float | None

    def tally(self, batch: Batch | DetailedBatch, forecast: Forecast) -> Totals:
        figures = {name: values.cpu().double() for name, values in self._for_each_window(batch, forecast).items()}
        totals = {name: values.sum(0) for name, values in figures.items()}
        if self.shape.kinds and isinstance(batch, DetailedBatch):
            is_of_kind = batch.kinds[:, 0].cpu() == torch.arange(1 + len(self.shape.kinds))[:, None]
            sums = is_of_kind.double() @ torch.stack([*figures.values()], dim=1)
            totals |= {BY_KIND + name: column for name, column in zip(figures, sums.T, strict=True)}
        return totals

    def metrics_by_kind(self, totals: Totals) -> dict[str, float]:
        rows = self.table_by_kind(totals).records()
        return {f"{name}/{row['class']}": row[name] for row in rows for name in DISTANCES[:4]}

    def table_by_kind(self, totals: Totals) -> Table:
        """The mean figures of each kind that has windows. It has no rows for data without kinds."""
        sums = {name.removeprefix(BY_KIND): each.tolist() for name, each in totals.items() if name.startswith(BY_KIND)}
        kinds, counts = (UNKNOWN, *self.shape.kinds), sums.pop("count", [])
        rows = [(kinds[i], int(n), *(each[i] / n for each in sums.values())) for i, n in enumerate(counts) if n]
        return Table(("class", "windows", *sums), rows)

    def _for_each_window(self, batch: Batch | DetailedBatch, forecast: Forecast) -> dict[str, Tensor]:
        truth, paths = batch.future[:, 0], forecast.in_world()
        errors, future = (paths - truth[:, None]).norm(dim=3), motion.turned(truth, forecast.rotation)
        likeliest = torch.arange(len(truth), device=truth.device), forecast.log_prior.argmax(1)
        baseline = (motion.constant_velocity(batch.past, truth.shape[1]) - truth).norm(dim=2)
        figures = {
            "min_ade": errors.mean(2).amin(1),
            "min_fde": errors[:, :, -1].amin(1),
            "ade": errors[likeliest].mean(1),
            "fde": errors[likeliest][:, -1],
            "constant_velocity_ade": baseline.mean(1),
            "constant_velocity_fde": baseline[:, -1],
        }
        if self.shape.pixel and isinstance(batch, DetailedBatch):
            figures |= {f"{name}_px": values / batch.pixel for name, values in figures.items()}
        metre = self.shape.scale if self.shape.in_pixels else 1
        figures["kde_nll"] = metrics.kde_nll(metrics.draw(forecast, self.kde_samples), future)
        near = metrics.COLLISION_METRES * metre
        figures["collision_rate"] = metrics.collisions(paths[likeliest], batch.future[:, 1:], near)
        if self.miss_distance:
            figures |= {f"{best}miss_rate": figures[f"{best}fde"] > self.miss_distance * metre for best in ("", "min_")}
        if self.region_points:
            region = metrics.smallest_region(forecast, future[:, -1], self.region_points)
            figures |= {f"coverage_{percent}": region < percent / 100 for percent in (50, 90)}
        return figures | {"count": torch.ones_like(baseline[:, 0])}
