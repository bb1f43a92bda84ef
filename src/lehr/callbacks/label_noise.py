"""Wrong training labels, and how many of them a classifier learns by heart (Zhang et al. 2017)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.instrument import Instrument, class_scores, classes_in, evaluating, first_batch, inputs_of
from lehr.core import Probability, streams
from lehr.core.examples import Field, changed, examples_of, fields_of, in_batch_order, label_field, with_field
from lehr.errors import InputError, Unsuited

_AT_ONCE = 256


def flipped_uniformly(labels: Tensor, share: float, classes: int) -> Tensor:
    """Exactly that share of the labels become another class, each as likely as the rest."""
    chosen = torch.randperm(len(labels))[: round(share * len(labels))]
    return labels.index_put((chosen,), (labels[chosen] + torch.randint(1, classes, chosen.shape)) % classes)


def flipped_by_matrix(labels: Tensor, matrix: Tensor) -> Tensor:
    """Each label i becomes j with probability matrix[i, j]."""
    given = labels.clone()
    for true, row in enumerate(matrix):
        if count := int((labels == true).sum()):
            given[labels == true] = torch.multinomial(row, count, replacement=True)
    return given


class LabelNoise(Instrument):
    """The labels are flipped once, by the run's seed. Validation and test keep the true ones.

    At each validation it logs how many labels are `wrong`, for how many of those examples the module gives the wrong
    label (`memorised`) or the true one (`corrected`), and `memorised_share`.

    Args:
        share: of the labels that become another class; 0.2 unless there is a matrix.
        matrix: for each true class, a row with the probability of each given one.
        inputs, labels: their names or places in a batch, if these are not the usual ones.
    """

    title = "Label noise"

    def __init__(
        self,
        share: Probability | None = None,
        matrix: Sequence[Sequence[Probability]] | None = None,
        inputs: Field | None = None,
        labels: Field | None = None,
    ) -> None:
        if share is not None and matrix is not None:
            raise InputError("label noise takes either a share or a matrix. Set the other to null.")
        for number, row in enumerate(matrix or ()):
            if len(row) != len(matrix or ()) or abs(sum(row) - 1) > 1e-3:
                raise InputError(f"the label noise's row {number} needs a probability for each class, with a sum of 1.")
        self.share, self.matrix, self.inputs, self.labels = 0.2 if share is None else share, matrix, inputs, labels

    def with_loader(self, loader: Any, trainer: Trainer) -> Any:
        self.examples = examples_of(loader)
        self.true = torch.empty(len(self.examples), dtype=torch.int64)
        for indices in torch.arange(len(self.examples)).split(_AT_ONCE):
            self.true[in_batch_order(self.examples, indices)] = classes_in(self.examples[indices], self.labels)
        if (classes := int(self.true.max()) + 1) < 2 or self.true.min() < 0:
            raise Unsuited("it needs labels that number two classes or more from 0.")
        streams.reseed(self.run.seed, "wrong labels")
        if self.matrix is None:
            self.given = flipped_uniformly(self.true, self.share, classes)
        elif len(self.matrix) != classes:
            raise Unsuited(f"its matrix has {len(self.matrix)} rows, and the training labels have {classes} classes.")
        else:
            self.given = flipped_by_matrix(self.true, torch.tensor([list(row) for row in self.matrix]).double())
        return changed(loader, partial(_relabelled, self.given, self.labels))

    def examine(self, trainer: Trainer, module: LightningModule) -> None:
        with evaluating(module):
            self._guesses(trainer, torch.arange(2))

    def on_validated(self, metrics: dict[str, float]) -> None:
        if self.loader is not None:  # outside a fit there are no training labels
            metrics |= self._counts()

    def measure(self) -> dict[str, float]:
        is_last = self.run.step == self.run.max_steps
        return self._counts() if is_last and not self.run.task.trainer.enable_validation else {}

    def _counts(self) -> dict[str, float]:
        module, wrong = self.run.task, (self.given != self.true).nonzero()[:, 0]
        counts = {"wrong": float(len(wrong)), "memorised": 0.0, "corrected": 0.0}
        with evaluating(module), streams.apart("memorised", device=module.device):
            for indices in wrong.split(_AT_ONCE) if len(wrong) else ():
                indices = in_batch_order(self.examples, indices)
                guesses = self._guesses(module.trainer, indices)
                counts["memorised"] += int((guesses == self.given[indices]).sum())
                counts["corrected"] += int((guesses == self.true[indices]).sum())
        counts["memorised_share"] = counts["memorised"] / max(1, len(wrong))
        return {f"label_noise/{name}": count for name, count in counts.items()}

    def _guesses(self, trainer: Trainer, indices: Tensor) -> Tensor:
        inputs = inputs_of(first_batch(trainer, self.examples, indices.tolist()), self.inputs)
        return class_scores(self.run.task, inputs, len(indices)).argmax(1).cpu()


def _relabelled(given: Tensor, asked: Field | None, item: Any, index: Any) -> Any:
    field = label_field(item, asked)
    own, new = fields_of(item)[field], given[index]
    return with_field(item, field, new.to(own.dtype) if isinstance(own, Tensor) else type(own)(new.item()))
