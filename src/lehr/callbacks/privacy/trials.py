"""Trial steps, which look for ways in which a module would break DP-SGD's assumptions. They leave no trace."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from lehr.callbacks.instrument import batch_at, trial_loss, trying
from lehr.callbacks.privacy.examples import ExampleGradients, Gradients, NotInBatches
from lehr.core import Examples, streams
from lehr.errors import Unsuited

log = logging.getLogger(__name__)

MEAN, SUM, ALONE = "mean", "sum", "one by one"
"""The ways to each example's gradient: from a batch whose loss is a mean or a sum, or from a pass of its own."""

FIRST_TRIALS = 8
_ROUNDING = 1e-3


class Trials:
    """Trial n always takes the same examples, `size` at a time, and makes the same random draws."""

    def __init__(self, module: LightningModule, gradients: ExampleGradients, examples: Examples, size: int) -> None:
        self.module, self.gradients, self.examples, self.size = module, gradients, examples, size

    def choose_way(self) -> str:
        """Whole batches where they give each example's own gradient, and otherwise `ALONE`."""
        try:
            if getattr(self.module, "batch_weight", None) is not None:
                raise NotInBatches("the loss is a mean over parts of examples")
            self.check_batches(range(FIRST_TRIALS * 32 // self.size))
            return MEAN if self.is_of_a_mean() else SUM
        except NotInBatches as reason:
            self.check_alone(range(FIRST_TRIALS))
            log.warning("DP-SGD computes the loss on each example alone, which is slow, since %s.", reason)
            return ALONE

    def check_again(self, way: str | None, number: int) -> None:
        """One more trial during training, when the way can no longer change."""
        try:
            (self.check_alone if way == ALONE else self.check_batches)([number])
        except NotInBatches as reason:
            raise Unsuited(f"{reason}. Set one_by_one=true.") from None

    def check_alone(self, numbers: Iterable[int]) -> None:
        """Pass single examples. Several trials are made only of an untrained module, so one must give a gradient."""
        with self._watching():
            norms = [self._norm(number, self._places(number)[:1]) for number in numbers]
        if len(norms) > 1 and max(norms) < 1e-7:
            raise Unsuited("the loss of one example alone has no gradient, as if it compared a batch's examples.")

    def check_batches(self, numbers: Iterable[int]) -> None:
        """Half of a batch is replaced, and the gradients of the other half must stay as they were."""
        with self._watching():
            for number in numbers:
                kept, some, others = self._places(number).view(3, -1)
                first, second = (self._shares(number, torch.cat([kept, rest])) for rest in (some, others))
                for weight, shares in first.items():
                    if not _are_close(shares[: len(kept)], second.get(weight, 0 * shares)[: len(kept)], first.values()):
                        raise Unsuited(
                            f"an example's gradient for {self.gradients.names[weight]} depends on the others in its "
                            "batch, so clipping would not limit their influence. "
                            "If the loss means as much for one example alone, set one_by_one=true."
                        )

    def is_of_a_mean(self) -> bool:
        """Whether the loss is the mean of the examples' own, or else their sum, by giving the same ones four times."""
        with self._watching():
            places = self._places(0)[:4].repeat(2)
            ratio = self._norm(0, places.repeat(4)) / (self._norm(0, places) or float("nan"))
        if not (0.8 < ratio < 1.25 or 0.8 < ratio / 4 < 1.25):
            raise NotInBatches("the loss is neither a mean nor a sum over the examples")
        return ratio < 2

    @contextmanager
    def _watching(self) -> Iterator[None]:
        cudnn, moved = torch.backends.cudnn, list[str]()
        usual, cudnn.allow_tf32 = cudnn.allow_tf32, False  # whose ten bits would hide a small fault
        try:
            with streams.apart("trials", device=self.module.device), trying(self.module) as moved:
                yield
        finally:
            cudnn.allow_tf32 = usual
            if moved:
                raise Unsuited(learns_without_noise(moved[0]))

    def _places(self, number: int) -> Tensor:
        return torch.randint(len(self.examples), (self.size // 2 * 3,), generator=streams.generator("trial", number))

    def _autograd(self, number: int, places: Tensor) -> tuple[Tensor | None, ...]:
        streams.reseed_all("trial", number, device=self.module.device)
        batch = batch_at(self.module.trainer, self.examples, places)
        streams.reseed_all("trial", number, device=self.module.device)
        return torch.autograd.grad(trial_loss(self.module, batch), list(self.gradients.names), allow_unused=True)

    def _norm(self, number: int, places: Tensor) -> float:
        return float(torch.nn.utils.get_total_norm(each for each in self._autograd(number, places) if each is not None))

    def _shares(self, number: int, places: Tensor) -> Gradients:
        names = self.gradients.names
        try:
            self.gradients.begin(len(places), with_their_sum=False)
            for name, stray in zip(names.values(), self._autograd(number, places), strict=True):
                if stray is not None:
                    raise NotInBatches(f"{name} is used outside its layer")
            self.gradients.begin(len(places))
            whole = {w: each for w, each in zip(names, self._autograd(number, places), strict=True) if each is not None}
        except (RuntimeError, AttributeError, ValueError, IndexError) as error:
            raise NotInBatches(f"Opacus's rules fail on this module ({str(error).splitlines()[0]})") from error
        finally:
            shares = self.gradients.take()
        for weight, expected in whole.items():
            if weight not in shares or not _are_close(shares[weight].sum(0), expected, whole.values()):
                raise NotInBatches(f"{names[weight]} is used in a way that Opacus's rule for its layer does not cover")
        return shares


def learns_without_noise(name: str) -> str:
    return f"the training step changes {name} itself, which thus learns from the examples without noise."


def _are_close(one: Tensor, other: Tensor, among: Iterable[Tensor]) -> bool:
    """A gradient that should be 0, such as that of a bias before a normalisation, is all rounding."""
    largest = max(float(each.norm()) for each in among)
    return float((one - other).norm()) <= _ROUNDING * float(other.norm()) + 1e-5 * largest
