"""Training a classifier as a BatchEnsemble, and comparing it with its single members."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.instrument import Instrument, batch_at, classes_in, require_one_loss, traced_loss, trying
from lehr.core import patterns, streams
from lehr.core.ensemble import Ensemble
from lehr.core.examples import Field, examples_of
from lehr.core.task_metrics import from_all_ranks
from lehr.errors import Unsuited
from lehr.nn.objectives import OneLabel

log = logging.getLogger(__name__)

_FIGURES = {"nll": "loss", "ece": "ece", "accuracy": "accuracy"}
_TRIED = 7


class BatchEnsemble(Instrument):
    """Trains a classifier as several members that share their weights, apart from rank-one factors (Wen et al. 2020).

    The module's own metrics become the ensemble's. `ensemble/…` and `member/…` set it beside its mean member.

    Args:
        members: how many there are.
        layers: patterns for the linear and convolutional layers in which the members differ.
        labels: the name or place of a batch's labels; by default a usual name, or the second of a pair.
    """

    title = "BatchEnsemble"
    evaluates = True
    metric_prefixes = ("ensemble/", "member/")

    @validate_call
    def __init__(self, members: PositiveInt = 4, layers: Sequence[str] = ("*",), labels: Field | None = None) -> None:
        self.members, self.layers, self.labels = members, list(layers), labels
        self.totals: dict[int, list[dict[str, Tensor]]] = {}
        """For each loader."""

    def adapt(self, module: LightningModule, seed: int) -> None:
        if not Ensemble.of(module):
            with self.explaining(), streams.apart(seed, "members"):
                Ensemble(module, self.members, self.layers)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self.adapt(pl_module, self.run.seed)
        self.ensemble: Any = Ensemble.of(pl_module)

    def examine(self, trainer: Trainer, module: LightningModule) -> None:
        require_one_loss(module)
        batch, ensemble = batch_at(trainer, examples_of(self.loader), torch.arange(_TRIED)), self.ensemble
        classes_in(batch, self.labels)
        for name in (name for name, layer in ensemble.layers.items() if not layer.weight.requires_grad):
            raise Unsuited(f"{name} is frozen, and could never adapt to random signs. Leave it out of `layers`.")
        with trying(module):
            outputs = dict(traced_loss(module, batch, (*ensemble.layers.values(), ensemble.network))[1])
        scores = outputs.get(ensemble.network)
        if not isinstance(scores, Tensor) or scores.ndim != 2 or len(scores) != _TRIED or scores.shape[1] < 2:
            raise Unsuited(
                f"it averages the (examples, classes) scores of {type(ensemble.network).__name__}, the smallest part "
                "that holds all the weights. The training step must call that part, and get such scores."
            )
        fitting = [name for name, layer in ensemble.layers.items() if len(outputs.get(layer, ())) == _TRIED]
        if others := [name for name in ensemble.layers if name not in fitting]:
            advice = f"\nChoose among the others with `layers`: {patterns.listed(fitting)}" * bool(fitting)
            raise Unsuited(f"members take a batch's rows, and those of {others[0]} are not its examples.{advice}")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.totals, self.ensemble.latest = {}, None

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        members, self.ensemble.latest = self.ensemble.latest, None
        if members is None or trainer.sanity_checking:  # which comes before the module is examined
            return
        with self.explaining():
            if len(labels := classes_in(batch, self.labels)) != members.shape[1]:
                raise Unsuited("an evaluation step's last call of the network must score that step's batch.")
        self.totals[dataloader_idx] = _added(self.totals.get(dataloader_idx, []), tally(members, labels))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shares = from_all_ranks(trainer, self.totals)
        if not (loaders := sorted(set().union(*shares))) and not trainer.sanity_checking:
            log.warning(
                "The evaluation did not call %s, so it saw one member alone.", type(self.ensemble.network).__name__
            )
        for loader in loaders:
            found = figures(_added(*(share.get(loader, []) for share in shares)))
            suffix = f"/loader_{loader}" * (loaders != [0])
            self.report(trainer, {name + suffix: value for name, value in found.items()})

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
    on_test_epoch_end = on_validation_epoch_end


def tally(members: Tensor, labels: Tensor) -> list[dict[str, Tensor]]:
    """Sums for the ensemble and then each member, from (members, examples, classes) log-probabilities."""
    count, objective = len(members), OneLabel(members.new_ones(members.shape[2]))
    totals = [objective.tally(each, labels) for each in (members.logsumexp(0) - math.log(count), *members)]
    guesses = members.argmax(2)
    totals[0]["disagreement"] = (guesses[:, None] != guesses).sum() / max(1, count * (count - 1))
    return [{name: value.cpu().double() for name, value in each.items()} for each in totals]


def figures(totals: list[dict[str, Tensor]]) -> dict[str, float]:
    """The disagreement is the share of examples on which two members differ, as a mean over pairs."""
    whole, *members = map(OneLabel(torch.ones(1)).metrics, totals)
    found = {f"ensemble/{name}": whole[key] for name, key in _FIGURES.items()}
    found["ensemble/disagreement"] = float(totals[0]["disagreement"] / totals[0]["count"])
    return found | {f"member/{name}": sum(m[key] for m in members) / len(members) for name, key in _FIGURES.items()}


def _added(*shares: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
    alike = zip(*filter(None, shares), strict=True)
    return [{name: torch.stack([each[name] for each in parts]).sum(0) for name in parts[0]} for parts in alike]
