"""Hamiltonian Monte Carlo (Neal 2011) on a Bayesian linear regression, whose exact posterior is known.

A training step moves every chain once. During the warm-up, dual averaging (Hoffman and Gelman 2014) finds the step size
at which the wanted share of moves is accepted. The size is then fixed. Train for `warmup + keep` steps or more.

lehr train --config-dir examples/hmc model=hmc
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.distributions import Normal
from torch.utils.data import DataLoader, TensorDataset


def regression_energy(weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """-log p(w, y) + const for w ~ N(0, I) and y ~ N(Xw, I), with w (chains, dim), X (points, dim), y (points,)."""
    return ((weights @ x.T - y).square().sum(1) + weights.square().sum(1)) / 2


def leapfrog(energy: Callable, q: Tensor, p: Tensor, size: Tensor, leaps: int) -> tuple[Tensor, Tensor]:
    """Follow dq/dt = p, dp/dt = -∇U(q) from (chains, dim) positions and momenta, reversibly and keeping volume."""
    slope = torch.func.grad(lambda q: energy(q).sum())
    p = p - size / 2 * slope(q)
    for leap in range(1, leaps + 1):
        q = q + size * p
        p = p - (size if leap < leaps else size / 2) * slope(q)
    return q, p


def transition(energy: Callable, q: Tensor, size: Tensor, leaps: int) -> tuple[Tensor, Tensor]:
    """The chains' next positions, and each move's chance min(1, exp(-ΔH)) of acceptance, with H = U(q) + ‖p‖² / 2."""
    p = torch.randn_like(q)
    jittered = size * (0.5 + torch.rand_like(q[:, :1]))  # a path of fixed length may keep returning to its start
    new_q, new_p = leapfrog(energy, q, p, jittered, leaps)
    rise = energy(new_q) - energy(q) + (new_p.square() - p.square()).sum(1) / 2
    chance = (-rise).exp().clamp(max=1).nan_to_num(0)
    return new_q.where((torch.rand_like(chance) < chance)[:, None], q), chance


def dual_averaging(shortfall: Tensor, size: Tensor, t: int) -> tuple[Tensor, Tensor]:
    """The step size to try after t moves, and the new average `size`, with the paper's γ, t₀ and κ, and μ = 0.

    `shortfall` is the sum of target - acceptance over those moves.
    """
    trial = (-math.sqrt(t) / 0.05 * shortfall / (t + 10)).exp()
    return trial, size.log().lerp(trial.log(), t**-0.75).exp()


class HMC(LightningModule):
    draws: Tensor
    trial: Tensor
    size: Tensor
    shortfall: Tensor

    def __init__(self, dim: int, chains: int, leaps: int, warmup: int, keep: int, target: float) -> None:
        super().__init__()
        self.automatic_optimization, self.leaps, self.warmup, self.target = False, leaps, warmup, target
        noise = partial(torch.randn, generator=torch.Generator().manual_seed(0))
        x = noise(3, 40, dim) + 2 * noise(3, 40, 1) * (torch.arange(dim) < 2)  # the first two inputs are alike
        y = x @ noise(dim) + noise(3, 40)
        self.train_set, self.val_set, self.test_set = map(TensorDataset, x[:, None], y[:, None])
        self.exact_covariance = nn.Buffer((x[0].T @ x[0] + torch.eye(dim)).inverse())
        self.exact_mean = nn.Buffer(self.exact_covariance @ x[0].T @ y[0])
        self.draws = nn.Buffer(torch.randn(keep, chains, dim))  # the last `keep` positions; it starts from the prior
        self.trial, self.size, self.shortfall = (nn.Buffer(torch.tensor(start)) for start in (0.1, 0.1, 0.0))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> None:
        t, energy = self.global_step + 1, partial(regression_energy, x=batch[0], y=batch[1])
        size = self.trial if t <= self.warmup else self.size
        position, chance = transition(energy, self.draws[-1], size, self.leaps)
        self.draws = torch.cat([self.draws[1:], position[None]])
        self.log_dict({"train/acceptance": chance.mean(), "train/step_size": size})
        if t <= self.warmup:
            self.shortfall += self.target - chance.mean()
            self.trial, self.size = dual_averaging(self.shortfall, self.size, t)

    def evaluate(self, split: str, x: Tensor, y: Tensor) -> None:
        """The log-density of new points, by the draws and exactly; and the moments' largest errors, in deviations."""
        draws, mean, covariance = self.draws.flatten(0, 1), self.exact_mean, self.exact_covariance
        sampled = Normal(draws @ x.T, 1).log_prob(y).logsumexp(0) - math.log(len(draws))
        exact = Normal(x @ mean, (1 + (x @ covariance * x).sum(1)).sqrt()).log_prob(y)
        self.log_dict({f"{split}/log_density": sampled.mean(), f"{split}/exact_log_density": exact.mean()})
        scale = covariance.diag().sqrt()
        self.log(f"{split}/mean_error", ((draws.mean(0) - mean) / scale).abs().max())
        self.log(f"{split}/covariance_error", ((draws.T.cov() - covariance) / scale.outer(scale)).abs().max())

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("test", *batch)

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, batch_size=None)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val_set, batch_size=None)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test_set, batch_size=None)

    def figure(self) -> Figure:
        draws, mean, covariance = self.draws.flatten(0, 1).cpu(), self.exact_mean.cpu(), self.exact_covariance.cpu()
        figure, angles = Figure(figsize=(8, 3), layout="constrained"), torch.linspace(0, 2 * math.pi, 100)
        joint = figure.add_subplot(121, xlabel="weight 1", ylabel="weight 2", title="Draws, and exact contours")
        joint.plot(*draws[-3000:, :2].T, ".", markersize=1.5)
        ellipse = torch.linalg.cholesky(covariance[:2, :2]) @ torch.stack([angles.cos(), angles.sin()])
        for deviations in (1, 2, 3):
            joint.plot(*(mean[:2, None] + deviations * ellipse), "k", linewidth=1)
        marginal = figure.add_subplot(122, xlabel="weight 1", ylabel="density", title="Draws, and the exact density")
        edges = torch.as_tensor(marginal.hist(draws[:, 0], bins=60, density=True)[1])
        marginal.plot(edges, Normal(mean[0], covariance[0, 0].sqrt()).log_prob(edges).exp(), "k", linewidth=1)
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "hmc.png"))
