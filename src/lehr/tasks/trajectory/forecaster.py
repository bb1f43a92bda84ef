"""A conditional VAE with a discrete latent, after Trajectron++ (Salzmann et al. 2020), with a best-of-K term."""

import logging
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Probability, Splits, Task, Totals
from lehr.files.answers import in_the_commands_keys
from lehr.tasks.trajectory import evaluation, motion, outputs, overlap, queries
from lehr.tasks.trajectory.background import Extent
from lehr.tasks.trajectory.export import export_network
from lehr.tasks.trajectory.homography import Homography
from lehr.tasks.trajectory.network import Forecast, ForecastNetwork, Posterior
from lehr.tasks.trajectory.reading import Unit
from lehr.tasks.trajectory.scales import on_the_grid
from lehr.tasks.trajectory.windows import Batch, DetailedBatch, Past, Tracks, Windows, kinds_of

log = logging.getLogger(__name__)

_KIND_DROPOUT = 0.1


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-20).log()).sum(-1)


def mutual_information(log_prior: Tensor) -> Tensor:
    """I(past; z) over a batch: the entropy of the mean prior, less the mean entropy."""
    return entropy(log_prior.exp().mean(0)) - entropy(log_prior.exp()).mean()


class TrajectoryForecaster(Task):
    """A model that forecasts several paths for a person, each with its probability, from their past and neighbours.

    It is a conditional VAE with a discrete latent, after Trajectron++ (Salzmann et al. 2020), with a best-of-K term.
    The defaults from `heads` on are those of stored runs that lack these arguments; `model=trajectory` sets others.

    Args:
        data: How windows are cut from the tracks.
        classes: How many values the latent has. Each gives one forecast.
        hidden: The width of the LSTM and of the neighbour encoder.
        width: The width of the decoder.
        kl_weight: The weight of the KL divergence from the posterior to the prior. It may follow a schedule.
        kl_floor: The nats of KL divergence that are free.
        information_weight: The reward for mutual information between past and latent. It may follow a schedule.
        best_weight: The weight of the best forecast's error; at 0 the likelihood trains the means. It may follow a
            schedule.
        final_weight: Within that term, the weight of the best final error beside the best mean error.
        likeliest_weight: The weight of the likeliest forecast's error.
        speed_range: Training windows are rescaled by up to this factor either way.
        noise: The largest deviation of the noise that is added to half the training histories, in a walker's metres.
        shortening: The share of training histories that are given a late start and gaps.
        kde_samples: How many samples of each window `kde_nll` is estimated from.
        heads: How many heads attend to the neighbours; 0 takes the largest of each feature.
        central: Make class 0 the likeliest in every window, so that it learns the path of least expected error.
        step_correlation: At 1 a path counts as one observation, and at 0 each of its steps does.
        neighbour_dropout: The share of neighbours that are left out in training.
        region_points: How many points measure `coverage_50` and `coverage_90` in each window; 0 leaves them out.
        miss_distance: The metres from the true end beyond which a forecast is a miss; None leaves the miss rates out.
    """

    info_type = Tracks
    schedulable = ("kl_weight", "information_weight", "best_weight")
    metric_names = (
        *evaluation.DISTANCES,
        *("kde_nll", "collision_rate", "latent_perplexity", "miss_rate", "min_miss_rate", "coverage_50", "coverage_90"),
        *(f"{name}_px" for name in evaluation.DISTANCES),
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
        heads: NonNegativeInt = 0,
        central: bool = False,
        step_correlation: Probability = 0.0,
        neighbour_dropout: Probability = 0.0,
        region_points: NonNegativeInt = 0,
        miss_distance: PositiveFloat | None = None,
    ) -> None:
        super().__init__()
        self.shape, self.evaluator = data, evaluation.Evaluator(data, kde_samples, region_points, miss_distance)
        self.kl_weight, self.kl_floor, self.information_weight = kl_weight, kl_floor, information_weight
        self.best_weight, self.final_weight, self.likeliest_weight = best_weight, final_weight, likeliest_weight
        self.augmentation, self.neighbour_dropout = (speed_range, noise, shortening), neighbour_dropout
        # The errors of a path's steps go together, so their likelihoods' sum counts the evidence this many times.
        self.temperature = 1 + (data.predicted - 1) * step_correlation
        self.network = ForecastNetwork(data, classes, hidden, width, heads, central)
        self.posterior = Posterior(data.predicted, classes, hidden, width)

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Turn off `heads` and the options that came with it for a stored run that began without them."""
        as_then = {"heads": 0, "central": False, "step_correlation": 0.0, "neighbour_dropout": 0.0}
        if "kde_samples" not in stored or "central" in stored or not arguments.get("central"):
            return {}
        log.warning("This run is older than model.%s, so they are not applied to it.", ", model.".join(as_then))
        return as_then

    def forward(self, past: Past, kinds: Tensor | None = None) -> Forecast:
        """Forecast one path for each latent class, with its probability.

        Args:
            past: The observed positions of each person and their neighbours.
            kinds: (batch, 1 + neighbours) kinds of agent, numbered as `Tracks.kinds` says; by default unknown.

        Returns:
            The paths in each person's own frame. Its `in_world()` turns them to the data's axes.
        """
        return self.network(past._replace(positions=past.positions / self.shape.scale), kinds).scaled(self.shape.scale)

    def losses(self, batch: Batch | DetailedBatch) -> dict[str, Tensor]:
        """The loss of a batch of windows after augmentation, and each of its terms."""
        past, future, kinds = self._augmented(batch)
        forecast = self.network(past, kinds)
        future = motion.turned(future, forecast.rotation)
        errors = ((forecast.means - future[:, None]).square().sum(3) + 1e-8).sqrt()
        mean_errors = errors.mean(2)
        best = (mean_errors.amin(1) + self.final_weight * errors[:, :, -1].amin(1)).mean()
        likeliest = mean_errors.gather(1, forecast.log_prior.argmax(1, keepdim=True)).mean()

        # Where the best-of-K term places the means, the likelihood's far larger gradient must not move them.
        fitted = forecast._replace(means=forecast.means.detach()) if self.best_weight else forecast
        log_likelihoods = fitted.log_densities(future).sum(2)
        log_posterior = self.posterior(forecast.context, future, log_likelihoods / self.temperature)
        nll = -(log_posterior.exp() * log_likelihoods).sum(1).mean()
        kl = (log_posterior.exp() * (log_posterior - forecast.log_prior)).sum(1).mean()
        information = mutual_information(forecast.log_prior)

        loss = nll + self.temperature * self.kl_weight * kl.clamp(min=self.kl_floor)
        loss = (
            loss - self.information_weight * information + self.best_weight * best + self.likeliest_weight * likeliest
        )
        return {
            "loss": loss,
            "nll": nll,
            "kl": kl,
            "mutual_information": information,
            "best_error": best,
            "likeliest_error": likeliest,
        }

    def _augmented(self, batch: Batch | DetailedBatch) -> tuple[Past, Tensor, Tensor | None]:
        """The augmented past, future and kinds of agent, with lengths in a walker's metres."""
        positions, future = (on_the_grid(each, self.shape.scale) for each in (batch.past.positions, batch.future[:, 0]))
        past, future = motion.augmented(Past(positions, batch.past.seen), future, *self.augmentation)
        past = motion.thinned(past, self.neighbour_dropout) if self.neighbour_dropout else past
        if (kinds := kinds_of(batch)) is not None and self.shape.kinds:  # so that it learns to do without
            kinds = kinds * (torch.rand(kinds.shape, device=kinds.device) >= _KIND_DROPOUT)
        return past, future, kinds

    def tally(self, batch: Batch | DetailedBatch) -> Totals:
        """Sums of the forecasts' errors over a batch, and of the posterior's use of each latent class."""
        forecast = self(batch.past, kinds_of(batch))
        own, future = forecast.scaled(1 / self.shape.scale), batch.future[:, 0] / self.shape.scale
        future = motion.turned(future, forecast.rotation)
        classes = self.posterior(forecast.context, future, own.log_densities(future).sum(2) / self.temperature).exp()
        return self.evaluator.tally(batch, forecast) | {"classes": classes.cpu().double().sum(0)}

    def metrics(self, totals: Totals) -> dict[str, float]:
        """The mean errors, in all and for each kind of agent, and the perplexity of the latent."""
        overall = (name for name in totals if name != "classes" and not name.startswith(evaluation.BY_KIND))
        means = super().metrics({name: totals[name] for name in overall})
        perplexity = float(entropy(totals["classes"] / totals["count"]).exp())
        return means | {"latent_perplexity": perplexity} | self.evaluator.metrics_by_kind(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        """Pictures of nine test windows and of the busiest moment, and a table of the metrics by kind of agent."""
        from lehr.tasks.trajectory import pictures

        batch = data.test[torch.linspace(0, len(data.test) - 1, min(9, len(data.test))).long()]
        media: Media = {"forecasts": pictures.forecast_grid(batch, self(batch.past, kinds_of(batch)), self.shape)}
        if isinstance(data.test, Windows):
            media["scene"] = pictures.busiest_moment(data.test, self, self.shape)
        by_class = self.evaluator.table_by_kind(totals)
        return media | ({"by_class": by_class} if by_class.rows else {})

    def predict(
        self,
        input: Path,
        out: Path | None = None,
        picture: Path | None = None,
        frame_step: PositiveFloat | None = None,
        unit: Unit | None = None,
        columns: list[int | str] | None = None,
        frame: float | list[float] | Literal["all"] | None = None,
        samples: PositiveInt | None = None,
        fps: PositiveFloat | None = None,
        homography: Homography | None = None,
        class_column: int | str | None = None,
        scale: PositiveFloat | None = None,
        background: Path | None = None,
        background_extent: Extent | None = None,
    ) -> Prediction:
        """Forecast the paths of everyone in a frame of a file of tracks.

        The file is read as the run's own files were, unless a key here says otherwise.

        Args:
            input: The file of tracks.
            out: A file to write the forecasts to: TrajNet++'s lines for `.ndjson` and `.jsonl`, and otherwise CSV.
            picture: A file to draw the forecasts of one frame in.
            frame_step: The frames in a step.
            unit: The unit of the positions, or the metres in one.
            columns: The columns of frame, id, x and y, by name or by position from 0.
            frame: The frame to forecast from, a list of them, or `all`; by default the last.
            samples: How many forecasts each person gets, the likeliest first; by default one for each latent class.
            fps: The file's frames in a second.
            homography: Three rows of three numbers, or a file of them, that take (x, y, 1) to the ground in metres.
            class_column: The column with the kind of agent, by name or by position from 0.
            scale: The metres or pixels that the model takes for a walker's metre.
            background: A picture of the scene, for `picture` to be drawn on.
            background_extent: Its left, right, bottom and top in the file's coordinates.
        """
        source = queries.Input(input, frame_step, fps, unit, columns, homography, class_column, scale)
        with in_the_commands_keys(*vars(source), "background"):
            query = queries.read(source, self.shape, frame)
            return outputs.answer(self.network, query, samples, out, picture, background, background_extent)

    def prediction_example(self) -> list[str]:
        """The arguments of a `lehr predict`, with a placeholder for the file of tracks."""
        return ["input=YOUR_TRACKS.txt", "out=forecasts.csv"]

    def export(self, folder: Path) -> None:
        """Write the network as `forecaster.pt2`, which `torch.export.load` reads, and its usage as `model.json`."""
        export_network(self.network, self.shape, folder)

    def vocabulary(self) -> object:
        """The kinds of agent, or None if the model has none."""
        return self.shape.kinds or None

    def row_names(self, data: Tracks) -> dict[str, Sequence[Hashable]]:
        """The kind of agent of each row of their embedding, by which `init_from` matches them."""
        return {"network.kinds.weight": [None, *data.kinds]} if data.kinds else {}

    def leak(self, data: Tracks, trained_on: Tracks) -> str | None:
        """Say about how much of the held-out tracks of `data` a model of `trained_on` has seen; None if it saw none."""
        share = overlap.share_in(trained_on.trained_on, data.held_out)
        return f"about {share:.0%} of the held-out tracks" if share else None
