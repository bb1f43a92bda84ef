"""What a model with a few outputs can be trained to tell: one label, several labels, or a number.

Each objective knows the training targets' `prior`, from which its baseline answers. `tally` gives sums over examples.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

CALIBRATION_BINS = 15


class Objective(nn.Module, ABC):
    prior: Tensor
    metric_names: ClassVar[tuple[str, ...]]

    def __init__(self, prior: Tensor, smoothing: float = 0.0) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.register_buffer("prior", prior.float(), persistent=False)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def scores(self, outputs: Tensor) -> Tensor:
        """(examples, outputs): probabilities, or the number itself."""

    @abstractmethod
    def tally(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def metrics(self, totals: dict[str, Tensor]) -> dict[str, float]: ...


class _Labels(Objective):
    """What the objectives with labels share. The reported loss has no smoothing, so that runs can be compared."""

    metric_names = ("loss", "accuracy", "macro_f1", "ece", "baseline_loss", "baseline_accuracy", "baseline_macro_f1")

    @abstractmethod
    def _judged(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss, and as (examples, labels) booleans, the guess and the truth."""

    @abstractmethod
    def _confidences(self, outputs: Tensor, is_right: Tensor) -> tuple[Tensor, Tensor]:
        """Of each decision: how likely the model holds it to be right, and whether it is."""

    @abstractmethod
    def _prior_outputs(self) -> Tensor: ...

    def tally(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        totals, outputs = {"count": torch.tensor(len(targets))}, outputs.float()
        for prefix, each in (("baseline_", self._prior_outputs().expand_as(outputs)), ("", outputs)):
            loss, guess, truth = self._judged(each, targets)
            totals |= {f"{prefix}loss": loss, f"{prefix}accuracy": (guess == truth).all(1).sum()}
            totals[f"{prefix}labels"] = torch.stack([guess & truth, guess, truth]).sum(1)
        confidences, are_right = self._confidences(outputs, guess == truth)
        bins = (confidences * CALIBRATION_BINS).ceil().clamp(1, CALIBRATION_BINS) - 1
        members = (bins[:, None] == torch.arange(CALIBRATION_BINS, device=bins.device)).float()
        sums = [(members * each[:, None]).sum(0) for each in (confidences, are_right)]
        return totals | {"calibration": torch.stack([members.sum(0), *sums])}

    def metrics(self, totals: dict[str, Tensor]) -> dict[str, float]:
        """The expected calibration error is that of Guo et al. (2017). Macro F1 is over the labels that occur."""
        figures = {name: float(totals[name] / totals["count"]) for name in self.metric_names if name in totals}
        for prefix in ("", "baseline_"):
            figures[f"{prefix}macro_f1"] = float(f1_scores(totals[f"{prefix}labels"]).nanmean().nan_to_num())
        decisions, confidences, right = totals["calibration"]
        figures["ece"] = float((confidences - right).abs().sum() / decisions.sum())
        return {name: figures[name] for name in self.metric_names}


def f1_scores(counts: Tensor) -> Tensor:
    """From (3, labels): how often each was rightly guessed, guessed, and true. NaN for one that was neither."""
    return 2 * counts[0] / (counts[1] + counts[2])


class OneLabel(_Labels):
    """One label for each example. `targets` are (examples,) labels, and `prior` has their shares."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs.float(), targets, label_smoothing=self.smoothing)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.float().softmax(1)

    def _judged(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        labels = torch.arange(outputs.shape[1], device=outputs.device)
        guess, truth = (each[:, None] == labels for each in (outputs.argmax(1), targets))
        return cross_entropy(outputs, targets, reduction="sum"), guess, truth

    def _confidences(self, outputs: Tensor, is_right: Tensor) -> tuple[Tensor, Tensor]:
        return self.scores(outputs).amax(1), is_right.all(1)

    def _prior_outputs(self) -> Tensor:
        return self.prior.log()


class SeveralLabels(_Labels):
    """Any number of labels for each example. Accuracy asks for the exact set.

    `targets` are (examples, labels) booleans, and `prior` has their means.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs.float(), targets * (1 - self.smoothing) + self.smoothing / 2)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.float().sigmoid()

    def _judged(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return binary_cross_entropy_with_logits(outputs, targets.float()) * len(targets), outputs > 0, targets

    def _confidences(self, outputs: Tensor, is_right: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.abs().sigmoid().flatten(), is_right.flatten()

    def _prior_outputs(self) -> Tensor:
        return self.prior.logit()


class Number(Objective):
    """A number for each example. Outputs and the loss are in standard deviations.

    `targets` are (examples,), and `prior` is their mean and deviation.
    """

    metric_names = ("loss", "rmse", "mae", "pearson", "baseline_loss", "baseline_rmse", "baseline_mae")

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0].float() - self._standardised(targets)).square().mean()

    def scores(self, outputs: Tensor) -> Tensor:
        return self.prior[0] + self.prior[1] * outputs.float()

    def tally(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        guess, truth = outputs[:, 0].float(), self._standardised(targets)
        sums = {"loss": (guess - truth).square(), "mae": (guess - truth).abs(), "guess": guess, "truth": truth}
        sums |= {"baseline_loss": truth.square(), "baseline_mae": truth.abs(), "square": guess.square()}
        sums |= {"product": guess * truth, "count": torch.ones_like(truth)}
        return {name: each.sum() for name, each in sums.items()}

    def metrics(self, totals: dict[str, Tensor]) -> dict[str, float]:
        means = {name: float(total / totals["count"]) for name, total in totals.items()}
        deviation = float(self.prior[1])
        variances = (means["square"] - means["guess"] ** 2) * (means["baseline_loss"] - means["truth"] ** 2)
        covariance = means["product"] - means["guess"] * means["truth"]
        means["pearson"] = max(-1, min(1, covariance / math.sqrt(variances))) if variances > 1e-12 else 0.0
        for prefix in ("", "baseline_"):
            means[f"{prefix}rmse"] = deviation * math.sqrt(means[f"{prefix}loss"])
            means[f"{prefix}mae"] *= deviation
        return {name: means[name] for name in self.metric_names}

    def _standardised(self, targets: Tensor) -> Tensor:
        return (targets - self.prior[0]) / self.prior[1]
