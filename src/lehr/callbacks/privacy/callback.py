"""DP-SGD (Abadi et al. 2016): a step's gradient is (Σ clip(g_i) + N(0, (σ · max_norm)²)) / the expected batch size."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, validate_call
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lehr.callbacks.base import total_steps
from lehr.callbacks.instrument import Instrument, batch_at, has_usual_step, loader_in_order, loss_of
from lehr.callbacks.privacy import assumptions
from lehr.callbacks.privacy.account import Account, import_opacus
from lehr.callbacks.privacy.examples import ExampleGradients, clipped_sum
from lehr.callbacks.privacy.trials import ALONE, FIRST_TRIALS, MEAN, Trials, learns_without_noise
from lehr.core import Task, internals, streams
from lehr.core.batches import PoissonOrder
from lehr.core.examples import examples_of, replaceable_batch_size
from lehr.errors import InputError, RunError, Unsuited

log = logging.getLogger(__name__)

_STEPS_BETWEEN_TRIALS = 50


class DifferentialPrivacy(Instrument):
    """Trains with differential privacy by DP-SGD, and logs the ε that has been spent. It needs Opacus.

    It draws batches by Poisson sampling, clips each example's gradient, and adds noise to their sum.

    Args:
        epsilon: the target, from which and the run's length the noise follows.
        noise_multiplier: σ, the noise's deviation over `max_norm`, in place of a target.
        delta: the δ of the guarantee. Keep it well below 1 / examples.
        max_norm: the L2 norm to which each example's gradient is clipped.
        accountant: which of Opacus's computes ε. "rdp" gives the looser bound of older papers.
        one_by_one: pass each example through the module alone. That is slow, and is chosen anyway where it is needed.
    """

    title = "DP-SGD"
    evaluates = needs_dense_gradients = True

    @validate_call
    def __init__(
        self,
        epsilon: PositiveFloat | None = None,
        noise_multiplier: PositiveFloat | None = None,
        delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5,
        max_norm: PositiveFloat = 1.0,
        accountant: Literal["prv", "rdp"] = "prv",
        one_by_one: bool = False,
    ) -> None:
        if (epsilon is None) == (noise_multiplier is None):
            raise InputError("DP-SGD takes either a target epsilon or a noise_multiplier. Set the other to null.")
        import_opacus()
        self.epsilon, self.noise_multiplier, self.max_norm = epsilon, noise_multiplier or 0.0, max_norm
        self.account, self.way = Account(delta, accountant), ALONE if one_by_one else None
        self.release: Callable[[], Any] = lambda: None

    def why_not_extended(self) -> str | None:
        if self.epsilon is None:
            return None
        return (
            f"its noise was chosen to spend ε = {self.epsilon:g} over its present length. "
            "Start a longer run, or one with a noise_multiplier in place of a target"
        )

    def with_loader(self, loader: Any, trainer: Trainer) -> Any:
        examples, place = examples_of(loader), (trainer.global_rank, trainer.world_size)
        sizes = len(examples), replaceable_batch_size(loader)
        self.order = PoissonOrder(*sizes, self.run.seed, *place, trainer.accumulate_grad_batches)
        return loader_in_order(examples, self.order, loader.num_workers, trainer)

    def examine(self, trainer: Any, module: LightningModule) -> None:
        assumptions.require_at_start(trainer, module, self.account.steps)
        self.gradients, self.planned_rate = ExampleGradients(module), self.order.sample_rate
        size = min(max(4, self.order.shared_batch_size // trainer.world_size), 32)
        self.trials = Trials(module, self.gradients, self.loader.dataset, size)
        self.trials.check_alone(range(FIRST_TRIALS if self.way == ALONE and not trainer.global_step else 1))
        self.way = trainer.strategy.broadcast(self.way or self.trials.choose_way())
        self._plan(trainer)

    def _require_as_planned(self, trainer: Trainer, module: LightningModule) -> None:
        """What was true before training must stay so."""
        assumptions.require_unchanged(trainer, module, self.gradients.names, self.order.accumulated)
        if self.epsilon and self.order.sample_rate != self.planned_rate:
            raise Unsuited("the batch size or the data has changed, so the target ε would not hold.")
        if (number := self.loader.number) and number % (_STEPS_BETWEEN_TRIALS * self.order.accumulated) == 0:
            self.trials.check_again(self.way, number)

    def _plan(self, trainer: Trainer) -> None:
        """Choose the noise for the target ε or, in a resumed run, check that the steps left stay within it."""
        rate, delta, end = self.order.sample_rate, self.account.delta, total_steps(trainer)
        if self.epsilon and end < 0:
            raise Unsuited("a target ε needs the run's length. Set max_steps or max_epochs.")
        if self.epsilon and not self.noise_multiplier:
            self.noise_multiplier = self.account.noise_multiplier_for(self.epsilon, rate, end - trainer.global_step)
        elif self.epsilon and end > trainer.global_step:
            final = self.account.after(self.noise_multiplier, rate, end - trainer.global_step).epsilon()
            if final > self.epsilon:
                raise InputError(f"{end:,} steps would spend ε = {final:.3g}, and the target is {self.epsilon:g}.")
        if delta * self.order.size >= 1:
            log.warning("δ = %g allows one of the %d examples to be published. Lower it.", delta, self.order.size)
        log.info("DP-SGD takes %.3g%% of the examples a step, with σ = %.4g.", 100 * rate, self.noise_multiplier)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        with self.explaining():
            self._require_as_planned(trainer, pl_module)
        self.versions = assumptions.versions(pl_module)
        self.sample, self.sums = self.order.sample(self.loader.number), dict[Tensor, Tensor]()
        self.has_noise = False
        if self.way == ALONE:
            vars(pl_module)["training_step"] = partial(self._one_by_one, pl_module, pl_module.training_step)
            self.release = partial(vars(pl_module).pop, "training_step", None)
        elif len(self.sample):
            self.gradients.begin(len(self.sample), with_their_sum=trainer.world_size > 1)
            self.release = self.gradients.take

    def _one_by_one(self, module: LightningModule, step: Callable[..., Any], batch: Any, *rest: Any) -> Tensor:
        """Stands in for `training_step`, and sums the examples' clipped gradients itself.

        It returns the mean loss with a gradient of 0, so that Lightning's backward pass and DDP go on as ever.
        """
        self.release()
        weights, losses = list(self.gradients.names), []
        for index in self.sample.tolist():
            streams.reseed_all(self.run.seed, "example", self.loader.number, index, device=module.device)
            example = batch_at(module.trainer, self.loader.dataset, torch.tensor([index]))
            loss = module.losses(example)["loss"] if has_usual_step(module) else loss_of(step(example, *rest))
            with torch.autocast(module.device.type, enabled=False):
                own = torch.autograd.grad(loss, weights, materialize_grads=True)
                self._add(clipped_sum({w: each[None] for w, each in zip(weights, own, strict=True)}, self.max_norm))
            losses.append(loss.detach())
        loss = torch.stack(losses).mean() if losses else torch.zeros((), device=module.device)
        if isinstance(module, Task):
            module.latest_losses, module.batch_weight = {"loss": loss}, None
        return loss + 0 * sum(weight.sum() for weight in weights)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        """Inside an accumulation, `grad` holds the clipped sum so far, and so a checkpoint does too."""
        self._add({weight: weight.grad for weight in self.gradients.names if weight.grad is not None})
        for weight in self.gradients.names:
            weight.grad = None

    @torch.no_grad()
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, _ in assumptions.versions(pl_module).items() - self.versions.items():
            with self.explaining():
                raise Unsuited(learns_without_noise(name))
        if shares := self.gradients.take():
            scale = trainer.accumulate_grad_batches * (len(self.sample) if self.way == MEAN else 1)
            self._add(clipped_sum(shares, self.max_norm, scale))
        is_whole, rate = internals.steps_after_this_batch(trainer), self.order.sample_rate
        generator = streams.generator(self.run.seed, "privacy noise", trainer.global_step, device=pl_module.device)
        for weight in self.gradients.names:
            total = self.sums.pop(weight) if weight in self.sums else torch.zeros_like(weight)
            if is_whole:  # all ranks add the same noise to the same sum
                total = trainer.strategy.reduce(total.contiguous(), reduce_op="sum")
                noise = torch.randn(weight.shape, device=weight.device, generator=generator)
                total = (total + self.noise_multiplier * self.max_norm * noise) / (rate * self.order.size)
            weight.grad = torch.empty_like(weight).copy_(total)
        self.has_noise = is_whole

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if not self.has_noise:
            raise RunError(
                "DP-SGD needs one loss and one step for each batch, and the module has skipped or repeated one."
            )
        self.account, self.has_noise = self.account.after(self.noise_multiplier, self.order.sample_rate, 1), False

    def _add(self, sums: dict[Tensor, Tensor]) -> None:
        for weight, each in sums.items():
            self.sums[weight] = self.sums[weight].add_(each) if weight in self.sums else each

    def measure(self) -> dict[str, float]:
        """`train/epsilon`, in a run without validations. Others log ε only with those, since it is slow to compute."""
        return {} if self.run.task.trainer.enable_validation else {"train/epsilon": self.account.epsilon()}

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A tested checkpoint was chosen among all of the run's, so the later steps count too."""
        if history := self.account.history:
            account = self.account.after(*history[-1][:2], max(0, self.run.steps_in_all - self.account.steps))
            self.report(trainer, {"epsilon": account.epsilon()})

    on_test_epoch_end = on_validation_epoch_end

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self.release()

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.account.history), "noise_multiplier": self.noise_multiplier, "way": self.way}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Testing the best checkpoint after a fit does not undo what the later steps have cost."""
        stored = replace(self.account, history=list(map(tuple, state_dict["history"])))
        if stored.steps > self.account.steps or self.run.task.trainer.state.fn == "fit":
            self.account = stored
        self.way = self.way or state_dict["way"]
        self.noise_multiplier = self.noise_multiplier or state_dict["noise_multiplier"]
