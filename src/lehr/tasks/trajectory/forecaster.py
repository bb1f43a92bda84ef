"""A conditional VAE with a discrete latent, after Trajectron++ (Salzmann et al. 2020), with a best-of-K term."""

from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Probability, Splits, Task, Totals
from lehr.tasks.trajectory import metrics, motion, outputs
from lehr.tasks.trajectory.network import Forecast, ForecastNetwork, Posterior
from lehr.tasks.trajectory.reading import Unit
from lehr.tasks.trajectory.windows import Batch, Past, Tracks


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-20).log()).sum(-1)


def mutual_information(log_prior: Tensor) -> Tensor:
    """I(past; z) over a batch: the entropy of the mean prior, less the mean entropy."""
    return entropy(log_prior.exp().mean(0)) - entropy(log_prior.exp()).mean()


class TrajectoryForecaster(Task):
    """conf/model/trajectory.yaml explains the arguments, and docs/trajectory.md the loss and the metrics."""

    info_type = Tracks
    schedulable = ("kl_weight", "information_weight", "best_weight")
    metric_names = (
        *("min_ade", "min_fde", "ade", "fde", "constant_velocity_ade", "constant_velocity_fde"),
        *("kde_nll", "collision_rate", "latent_perplexity"),
    )

    def __init__(
        self,
        data: Tracks,
        classes: PositiveInt = 20,
        hidden: PositiveInt = 64,
        width: PositiveInt = 256,
        kl_weight: NonNegativeFloat = 1.0,
        kl_floor: NonNegativeFloat = 0.07,
        information_weight: NonNegativeFloat = 1.0,
        best_weight: NonNegativeFloat = 200.0,
        final_weight: NonNegativeFloat = 0.5,
        likeliest_weight: NonNegativeFloat = 50.0,
        speed_range: Annotated[float, Field(ge=1)] = 1.6,
        noise: NonNegativeFloat = 0.05,
        shortening: Probability = 0.1,
        kde_samples: Annotated[int, Field(ge=3)] = 200,
    ) -> None:
        super().__init__()
        self.shape, self.kde_samples = data, kde_samples
        self.kl_weight, self.kl_floor, self.information_weight = kl_weight, kl_floor, information_weight
        self.best_weight, self.final_weight, self.likeliest_weight = best_weight, final_weight, likeliest_weight
        self.augmentation = (speed_range, noise, shortening)
        self.network = ForecastNetwork(data.observed, data.predicted, classes, hidden, width)
        self.posterior = Posterior(data.predicted, classes, hidden, width)

    def forward(self, past: Past) -> Forecast:
        """One path for each latent class, with its probability; `in_world()` gives the paths in the data's frame."""
        return self.network(past)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        past, future = motion.augmented(batch.past, batch.future[:, 0], *self.augmentation)
        forecast = self.network(past)
        future = motion.turned(future, forecast.rotation)
        errors = ((forecast.means - future[:, None]).square().sum(3) + 1e-8).sqrt()
        mean_errors = errors.mean(2)
        best = (mean_errors.amin(1) + self.final_weight * errors[:, :, -1].amin(1)).mean()
        likeliest = mean_errors.gather(1, forecast.log_prior.argmax(1, keepdim=True)).mean()

        # Where the best-of-K term places the means, the likelihood's far larger gradient must not move them.
        fitted = forecast._replace(means=forecast.means.detach()) if self.best_weight else forecast
        log_likelihoods = fitted.log_densities(future).sum(2)
        log_posterior = self.posterior(forecast.context, future, log_likelihoods)
        nll = -(log_posterior.exp() * log_likelihoods).sum(1).mean()
        kl = (log_posterior.exp() * (log_posterior - forecast.log_prior)).sum(1).mean()
        information = mutual_information(forecast.log_prior)

        loss = nll + self.kl_weight * kl.clamp(min=self.kl_floor) - self.information_weight * information
        loss = loss + self.best_weight * best + self.likeliest_weight * likeliest
        return {
            "loss": loss,
            "nll": nll,
            "kl": kl,
            "mutual_information": information,
            "best_error": best,
            "likeliest_error": likeliest,
        }

    def tally(self, batch: Batch) -> Totals:
        forecast, truth = self.network(batch.past), batch.future[:, 0]
        paths, future = forecast.in_world(), motion.turned(truth, forecast.rotation)
        errors = (paths - truth[:, None]).norm(dim=3)
        likeliest = torch.arange(len(truth), device=truth.device), forecast.log_prior.argmax(1)
        baseline = (motion.constant_velocity(batch.past, truth.shape[1]) - truth).norm(dim=2)
        for_each_window = {
            "min_ade": errors.mean(2).amin(1),
            "min_fde": errors[:, :, -1].amin(1),
            "ade": errors[likeliest].mean(1),
            "fde": errors[likeliest][:, -1],
            "constant_velocity_ade": baseline.mean(1),
            "constant_velocity_fde": baseline[:, -1],
            "kde_nll": metrics.kde_nll(metrics.draw(forecast, self.kde_samples), future),
            "collision_rate": metrics.collisions(paths[likeliest], batch.future[:, 1:]),
            "classes": self.posterior(forecast.context, future, forecast.log_densities(future).sum(2)).exp(),
            "count": torch.ones_like(baseline[:, 0]),
        }
        return {name: values.cpu().double().sum(0) for name, values in for_each_window.items()}

    def metrics(self, totals: Totals) -> dict[str, float]:
        means = super().metrics({name: total for name, total in totals.items() if name != "classes"})
        return means | {"latent_perplexity": float(entropy(totals["classes"] / totals["count"]).exp())}

    def media(self, totals: Totals, data: Splits) -> Media:
        from lehr.tasks.trajectory.pictures import forecast_grid

        batch = data.test[torch.linspace(0, len(data.test) - 1, min(9, len(data.test))).long()]
        return {"forecasts": forecast_grid(batch, self.network(batch.past), self.shape.synthetic)}

    def predict(
        self,
        input: Path,
        out: Path | None = None,
        picture: Path | None = None,
        frame_step: PositiveFloat | None = None,
        unit: Unit | None = None,
        columns: list[int | str] | None = None,
    ) -> Prediction:
        """Forecasts for everyone in the last frame of `input`, which is read as the run's own files were."""
        recording = outputs.read_input(input, self.shape, frame_step, unit, columns, not_to_be=[out, picture])
        return outputs.forecast_everyone(self.network, recording, self.shape, out, picture)

    def prediction_example(self) -> list[str]:
        return ["input=YOUR_TRACKS.txt", "out=forecasts.csv"]

    def export(self, folder: Path) -> None:
        outputs.export_network(self.network, self.shape, folder)
