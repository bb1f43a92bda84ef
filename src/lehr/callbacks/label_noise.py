"""Wrong training labels, and how many of them a classifier learns by heart (Zhang et al. 2017)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from pydantic import validate_call
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import default_collate

from lehr.callbacks.instrument import Instrument, batch_at, class_scores, classes_in, evaluating, inputs_of
from lehr.core import Examples, Probability, streams
from lehr.core.examples import Collated, Field, changed, examples_of, fields_of, in_batch_order, label_field, with_field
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
    """Gives some training examples wrong labels, and logs how many of these a classifier learns by heart.

    The labels are flipped once, by the run's seed. Validation and test keep the true ones. At each validation it logs
    how many labels are `wrong`, for how many of those examples the module gives the wrong label (`memorised`) or the
    true one (`corrected`), and `memorised_share`.

    Args:
        share: of the labels that become another class; 0.2 unless there is a matrix.
        matrix: for each true class, a row with the probability of each given one.
        inputs: the name or place of a batch's inputs; by default its first part.
        labels: the name or place of a batch's labels; by default a usual name, or the second of a pair.
    """

    title = "Label noise"

    @validate_call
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
        """The loader with flipped labels. They change before a `collate_fn`, which may renumber or reorder them."""
        self.clean = examples_of(loader)
        self.true = self._read(self.clean)
        trained = torch.as_tensor(getattr(getattr(loader, "sampler", None), "indices", range(len(self.true)))).unique()
        names, classes = self.true[trained].unique(return_inverse=True)
        if len(names) < 2:
            raise Unsuited("it needs two classes or more.")
        if self.matrix and len(self.matrix) != len(names):
            raise Unsuited(
                f"its matrix has {len(self.matrix)} rows, and the training labels have {len(names)} classes."
            )
        streams.reseed(self.run.seed, "wrong labels")
        if self.matrix:
            flipped = flipped_by_matrix(classes, torch.tensor([list(row) for row in self.matrix]).double())
        else:
            flipped = flipped_uniformly(classes, self.share, len(names))
        self.given = self.true.index_put((trained,), names[flipped])
        self.noisy = examples_of(loader := changed(loader, partial(_relabelled, self.given, self.labels)))
        return loader

    def _read(self, examples: Examples) -> Tensor:
        if isinstance(examples, Collated):
            items = (examples.dataset[index] for index in range(len(examples)))
            labels = default_collate([fields_of(item)[label_field(item, self.labels)] for item in items])
            return classes_in([labels], 0)
        labels = torch.empty(len(examples), dtype=torch.int64)
        for indices in torch.arange(len(examples)).split(_AT_ONCE):
            labels[in_batch_order(examples, indices)] = classes_in(examples[indices], self.labels)
        return labels

    def examine(self, trainer: Trainer, module: LightningModule) -> None:
        with evaluating(module):
            self._hits(trainer, torch.arange(2))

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
                for name, hits in self._hits(module.trainer, indices).items():
                    counts[name] += hits
        counts["memorised_share"] = counts["memorised"] / max(1, len(wrong))
        return {f"label_noise/{name}": count for name, count in counts.items()}

    def _hits(self, trainer: Trainer, indices: Tensor) -> dict[str, int]:
        labels = {}
        for name, examples in (("memorised", self.noisy), ("corrected", self.clean)):
            with streams.apart("memorised", int(indices[0])):  # an augmentation is the same with either label
                batch = batch_at(trainer, examples, indices)
            labels[name] = classes_in(batch, self.labels)
        guesses = class_scores(self.run.task, inputs_of(batch, self.inputs), len(labels["corrected"])).argmax(1)
        return {name: int((guesses == each).sum()) for name, each in labels.items()}


def _relabelled(given: Tensor, asked: Field | None, item: Any, index: Any) -> Any:
    field = label_field(item, asked)
    own, new = fields_of(item)[field], given[index]
    return with_field(item, field, new.to(own.dtype) if isinstance(own, Tensor) else type(own)(new.item()))
