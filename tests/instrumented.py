"""A plain module of any network and loss, for the tests of the instruments."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from support import ROOT

MOONS = ["model=mlp", "data=moons", "data.count=120"]
PLAIN = ROOT / "examples/plain_classifier"
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False, "logger": False}


class Fitted(pl.LightningModule):
    """With SGD at rate 0, `gradients` has each step's gradient at the same weights."""

    def __init__(self, network, loss=cross_entropy, lr=0.0):
        super().__init__()
        self.network, self.loss, self.lr, self.gradients, self.batches = network, loss, lr, [], []

    def forward(self, inputs):
        return self.network(inputs)

    def training_step(self, batch, batch_idx):
        return self.loss(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.loss(self(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx):
        self(batch[0])

    def on_train_batch_start(self, batch, batch_idx):
        self.batches.append(batch)

    def on_before_optimizer_step(self, optimizer):
        self.gradients.append(flat(weight.grad for weight in self.parameters()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

    def gradient_on(self, inputs, labels):
        return flat(torch.autograd.grad(self.loss(self(inputs), labels), list(self.parameters())))


def flat(tensors):
    return torch.cat([each.flatten() for each in tensors])


def mlp(classes=3, width=8):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(inplace=True), nn.Linear(width, classes))


def points(count=24, classes=3):
    return TensorDataset(torch.randn(count, 4), torch.arange(count) % classes)


def trainer_with(*callbacks, **options):
    return pl.Trainer(accelerator="cpu", callbacks=list(callbacks), **QUIET | options)


def fit(module, data, *callbacks, batch_size=8, validates=False, **options):
    loader = data if isinstance(data, DataLoader) else DataLoader(data, batch_size)
    trainer = trainer_with(*callbacks, **options)
    trainer.fit(module, loader, DataLoader(data, 10) if validates else None)
    return trainer


class Recurrent(nn.GRU):
    def __init__(self):
        super().__init__(1, 2, batch_first=True)

    def forward(self, points):
        return super().forward(points[..., None])[1][0]


class Balancing(pl.LightningModule):
    """Its episodes span batches, in Gymnasium's wrapped environments."""

    def __init__(self):
        import gymnasium

        super().__init__()
        self.value, self.world = nn.Linear(4, 1), gymnasium.make("CartPole-v1", max_episode_steps=7)
        self.several = gymnasium.make_vec("CartPole-v1", 2, "sync")
        for world in (self.world, self.several):
            world.reset(seed=0)
            world.action_space.seed(0)

    def training_step(self, batch):
        seen, _, fell, is_over, _ = self.world.step(self.world.action_space.sample())
        if fell or is_over:
            self.world.reset()
        others = self.several.step(self.several.action_space.sample())[0]
        self.log("train/reward", 1.0)
        return (self.value(torch.tensor(seen + others)) - 1).square().mean()

    def train_dataloader(self):
        return DataLoader(range(4))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
