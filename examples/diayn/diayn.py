"""DIAYN (Eysenbach et al. 2019, "Diversity is all you need"): skills that are learnt with no reward from the world.

A discriminator q(z | s) guesses the skill z from a state s, and the policy is paid for states that give z away.
The policy learns by REINFORCE with an entropy bonus, where the paper has soft actor-critic.

lehr train --config-dir examples/diayn model=diayn
"""

import math
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.utils.data import DataLoader, TensorDataset

MOVES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])


class Room(gymnasium.Env):
    """A square grid, entered in the middle. With probability `slip`, a random move replaces the chosen one."""

    def __init__(self, size: int = 11, slip: float = 0.1) -> None:
        self.size, self.slip = size, slip
        self.observation_space, self.action_space = spaces.MultiDiscrete([size, size]), spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cell = np.full(2, self.size // 2)
        return self.cell.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        move = self.np_random.choice(MOVES) if self.np_random.random() < self.slip else MOVES[action]
        self.cell = (self.cell + move).clip(0, self.size - 1)
        return self.cell.copy(), 0.0, False, False, {}


def diversity_reward(logits: Tensor, skills: Tensor) -> Tensor:
    """log q(z | s) - log p(z) with a uniform p, from (..., skills) logits. Its mean is a lower bound of I(S; Z)."""
    return Categorical(logits=logits).log_prob(skills) + math.log(logits.shape[-1])


def advantages(rewards: Tensor, skills: Tensor) -> Tensor:
    """The sum of the (time, episodes) rewards from each step on, less its mean over the episodes of the same skill."""
    returns, same = rewards.flip(0).cumsum(0).flip(0), (skills[:, None] == skills).float()
    return returns - returns @ same / same.sum(0)


class Diayn(LightningModule):
    def __init__(self, skills: int, horizon: int, alpha: float, width: int, lr: float) -> None:
        super().__init__()
        self.skills, self.horizon, self.alpha, self.lr = skills, horizon, alpha, lr
        self.state_space, self.skill_space = Room().observation_space, spaces.Discrete(skills)
        states, actions = spaces.flatdim(self.state_space), spaces.flatdim(Room().action_space)
        self.policy = nn.Sequential(nn.Linear(states + skills, width), nn.ReLU(), nn.Linear(width, actions))
        self.discriminator = nn.Sequential(nn.Linear(states, width), nn.ReLU(), nn.Linear(width, skills))

    def one_hot(self, space: spaces.Space, values: Any) -> Tensor:
        return torch.as_tensor(np.array([spaces.flatten(space, value) for value in values], np.float32)).to(self.device)

    def roll_out(self, skills: Tensor) -> tuple[np.ndarray, Tensor, Tensor, Categorical]:
        """An episode for each skill. By (time, episode): cells, one-hot states after each move, actions, policies."""
        worlds = gymnasium.vector.SyncVectorEnv([Room] * len(skills))
        # The worlds last one batch and take their seeds from torch, so a checkpoint need hold nothing of them.
        cells = [worlds.reset(seed=int(torch.randint(2**31, ())))[0]]
        codes, states = self.one_hot(self.skill_space, skills.tolist()), [self.one_hot(self.state_space, cells[0])]
        actions, logits = [], []
        for _ in range(self.horizon):
            logits.append(self.policy(torch.cat([states[-1], codes], dim=1)))
            actions.append(Categorical(logits=logits[-1]).sample())
            cells.append(worlds.step(actions[-1].cpu().numpy())[0])
            states.append(self.one_hot(self.state_space, cells[-1]))
        return np.stack(cells), torch.stack(states[1:]), torch.stack(actions), Categorical(logits=torch.stack(logits))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        (skills,) = batch
        _, states, actions, policy = self.roll_out(skills)
        rewards, entropy = diversity_reward(self.discriminator(states), skills), policy.entropy().mean()
        reinforce = (advantages(rewards.detach(), skills) * policy.log_prob(actions)).mean()
        self.log_dict({"train/reward": rewards.mean(), "train/entropy": entropy})
        # The mean reward is the discriminator's log-likelihood too; the other two terms reach only the policy.
        return -(rewards.mean() + reinforce + self.alpha * entropy)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        split, skills = "test" if self.trainer.testing else "val", batch[0]
        logits = self.discriminator(self.roll_out(skills)[1][-1])
        accuracy, bits = (logits.argmax(1) == skills).float().mean(), diversity_reward(logits, skills) / math.log(2)
        self.log_dict({f"{split}/accuracy": accuracy, f"{split}/chance": 1 / self.skills, f"{split}/bits": bits.mean()})

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def episodes(self, each: int, batches: int = 1) -> DataLoader:
        """The only data is which skill to try: every batch holds each skill `each` times."""
        return DataLoader(TensorDataset(torch.arange(self.skills).repeat(each * batches)), each * self.skills)

    def train_dataloader(self) -> DataLoader:
        return self.episodes(each=6, batches=50)

    def val_dataloader(self) -> DataLoader:
        return self.episodes(each=25)

    def test_dataloader(self) -> DataLoader:
        return self.episodes(each=125)

    @torch.no_grad()
    def figure(self) -> Figure:
        skills = torch.arange(self.skills, device=self.device).repeat(20)
        cells, states, *_ = self.roll_out(skills)
        paths = cells + np.random.default_rng(0).normal(0, 0.12, cells.shape[1:])  # so that equal paths show
        right = (self.discriminator(states).argmax(2) == skills).float().mean(1).cpu()
        figure = Figure(figsize=(8, 3), layout="constrained")
        room, curve = figure.subplots(1, 2)
        for path, skill in zip(paths.swapaxes(0, 1), skills.tolist(), strict=True):
            room.plot(*path.T, "o-", color=f"C{skill}", alpha=0.4, linewidth=0.7, markersize=4, markevery=[-1])
        room.set(xlabel="x", ylabel="y", aspect="equal", title="Episodes, coloured by skill")
        curve.plot(range(1, self.horizon + 1), right, "o-", [1, self.horizon], [1 / self.skills] * 2, "k--")
        curve.set(xlabel="step of the episode", ylabel="accuracy", ylim=(0, 1.05), title="The discriminator and chance")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "diayn.png"))
