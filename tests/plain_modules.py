"""Modules and data as Lightning's documentation would write them. Nothing here knows of Lehr.

`CASES` names each by a `_target_` and plain values, so `hydra.utils.instantiate` builds it and YAML can hold it.
"""

import random

import lightning.pytorch as unified
import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, WeightedRandomSampler, get_worker_info
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC, MulticlassF1Score

FEATURES, CLASSES, BATCH = 5, 3, 4


class Points(Dataset):
    """Fixed points, jittered anew at each visit by all three global generators."""

    def __init__(self, size, seed=0):
        self.x = torch.randn(size, FEATURES, generator=torch.Generator().manual_seed(seed))
        self.y = torch.arange(size) % CLASSES

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        jitter = torch.randn(FEATURES) + np.random.normal() + random.random()
        return self.x[index] + 0.1 * jitter, self.y[index]


class PointsWithOwnGenerator(Points):
    def __init__(self, size):
        super().__init__(size)
        self.rng = np.random.default_rng(1)

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x * self.rng.uniform(0.9, 1.1), y


class Stream(IterableDataset):
    def __init__(self, size):
        self.points = Points(size)

    def __iter__(self):
        worker = get_worker_info()
        mine = list(range(len(self.points)))[worker.id :: worker.num_workers] if worker else range(len(self.points))
        for index in random.sample(mine, len(mine)):
            yield self.points[index]


class SizedStream(Stream):
    def __len__(self):
        return len(self.points)


class RotatingSampler(Sampler):
    """Each pass depends on how many came before, and on a generator of its own."""

    def __init__(self, size):
        self.size, self.passes, self.dice = size, 0, random.Random(2)

    def __len__(self):
        return self.size

    def __iter__(self):
        self.passes += 1
        for place in range(self.size):
            yield (place + 5 * self.passes + self.dice.randrange(3)) % self.size


class EpochSampler(Sampler):
    def __init__(self, size):
        self.size, self.epoch = size, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(np.random.default_rng(self.epoch).permutation(self.size).tolist())


class Buckets(Sampler):
    """A batch sampler: neighbours stay together, and the batches come in a random order."""

    def __init__(self, size):
        self.batches = [list(range(start, start + BATCH)) for start in range(0, size, BATCH)]

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        random.shuffle(self.batches)
        yield from self.batches


class Data(pl.LightningDataModule):
    def __init__(self, order="shuffled", batches=3, workers=0, persistent=False, val_loaders=1):
        super().__init__()
        self.order, self.size, self.val_loaders = order, batches * BATCH, val_loaders
        self.options = {"num_workers": workers, "persistent_workers": persistent}

    def train_dataloader(self):
        size, options = self.size, {"batch_size": BATCH, **self.options}
        match self.order:
            case "shuffled":
                return DataLoader(Points(size), shuffle=True, **options)
            case "weighted":
                return DataLoader(Points(size), sampler=WeightedRandomSampler(range(1, size + 1), size), **options)
            case "own_generator":
                generator = torch.Generator().manual_seed(3)
                return DataLoader(PointsWithOwnGenerator(size), shuffle=True, generator=generator, **options)
            case "rotating":
                return DataLoader(Points(size), sampler=RotatingSampler(size), **options)
            case "set_epoch":
                return DataLoader(Points(size), sampler=EpochSampler(size), **options)
            case "buckets":
                return DataLoader(Points(size), batch_sampler=Buckets(size), **self.options)
            case "stream":
                return DataLoader(Stream(size), **options)
            case "sized_stream":
                return DataLoader(SizedStream(size), **options)
            case "growing":
                return DataLoader(Points(size + BATCH * self.trainer.current_epoch), shuffle=True, **options)
            case "two":
                long, short = Points(size), Points(2 * BATCH, seed=5)
                return {"a": DataLoader(long, shuffle=True, **options), "b": DataLoader(short, shuffle=True, **options)}

    def val_dataloader(self):
        loaders = [DataLoader(Points(2 * BATCH, 1 + n), BATCH, **self.options) for n in range(self.val_loaders)]
        return loaders[0] if len(loaders) == 1 else loaders

    def test_dataloader(self):
        return DataLoader(Points(2 * BATCH, seed=9), BATCH)


def network(activation=None):
    layers = nn.Linear(FEATURES, 8), nn.BatchNorm1d(8), activation or nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, CLASSES)
    return nn.Sequential(*layers)


class Classifier(pl.LightningModule):
    def __init__(self, lr=0.05, scheduler=None, sync_dist=False):
        super().__init__()
        self.save_hyperparameters()
        self.net = network()

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss, on_step=True, on_epoch=True, sync_dist=self.hparams.sync_dist)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]), sync_dist=self.hparams.sync_dist)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", F.cross_entropy(self(batch[0]), batch[1]), sync_dist=self.hparams.sync_dist)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        match self.hparams.scheduler:
            case "epoch":
                return [optimizer], [lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]
            case "to_zero":
                config = {"scheduler": lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=3), "interval": "step"}
            case "one_cycle":
                steps = self.trainer.estimated_stepping_batches
                config = {"scheduler": lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps), "interval": "step"}
            case "plateau":  # so large a threshold that each epoch after the first lowers the rate
                plateau = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
                config = {"scheduler": plateau, "monitor": "val_loss"}
            case None:
                return optimizer
        return {"optimizer": optimizer, "lr_scheduler": config}


class WithMetrics(Classifier):
    def __init__(self, lr=0.05, scheduler=None, sync_dist=False):
        super().__init__(lr, scheduler, sync_dist)
        self.accuracy, self.mean_loss = MulticlassAccuracy(CLASSES), MeanMetric()
        metrics = {
            "acc": MulticlassAccuracy(CLASSES),
            "f1": MulticlassF1Score(CLASSES),
            "auc": MulticlassAUROC(CLASSES),
        }
        self.train_metrics = MetricCollection(metrics, prefix="train_")
        self.val_metrics = self.train_metrics.clone(prefix="val_")

    def training_step(self, batch, batch_idx):
        logits = self(batch[0])
        loss = F.cross_entropy(logits, batch[1])
        self.accuracy(logits, batch[1])
        self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
        self.log("train_loss", loss, on_step=True, on_epoch=True, sync_dist=self.hparams.sync_dist)
        self.train_metrics.update(logits.detach(), batch[1])
        self.mean_loss.update(loss.detach())  # never reset: a mean over the whole run
        return loss

    def on_train_epoch_end(self):
        means = self.train_metrics.compute() | {"mean_loss": self.mean_loss.compute()}
        self.log_dict(means, sync_dist=self.hparams.sync_dist)
        self.train_metrics.reset()

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.val_metrics.update(self(batch[0]), batch[1])
        self.log_dict(self.val_metrics)


class WithAttributes(Classifier):
    """It keeps its outputs in a list, and changes itself as each epoch starts."""

    def __init__(self, lr=0.05):
        super().__init__(lr)
        self.training_step_outputs, self.temperature = [], 2.0

    def on_train_epoch_start(self):
        self.temperature *= 0.8
        self.shift = torch.randn(FEATURES)
        self.net[0].requires_grad_(self.current_epoch > 0)
        self.log("temperature", self.temperature)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch[0] + self.shift) / self.temperature, batch[1])
        self.training_step_outputs.append(loss)
        return loss

    def on_train_epoch_end(self):
        self.log("training_epoch_mean", torch.stack(self.training_step_outputs).mean())
        self.training_step_outputs.clear()


class OnTwoLoaders(Classifier):
    def training_step(self, batch, batch_idx):
        return super().training_step([torch.cat(pair) for pair in zip(batch["a"], batch["b"], strict=True)], batch_idx)


class AccumulatingByHand(Classifier):
    """It steps at every second batch of the run, so gradients outlive an epoch of three."""

    def __init__(self, lr=0.05):
        super().__init__(lr, scheduler="epoch")
        self.automatic_optimization, self.seen = False, 0

    def training_step(self, batch, batch_idx):
        self.manual_backward(super().training_step(batch, batch_idx) / 2)
        self.seen += 1
        if self.seen % 2 == 0:
            self.optimizers().step()
            self.optimizers().zero_grad()

    def on_train_epoch_end(self):
        self.lr_schedulers().step()


class GivenObjects(pl.LightningModule):
    def __init__(self, activation, optimizer):
        super().__init__()
        self.save_hyperparameters()
        self.net = network(activation)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())


class GAN(pl.LightningModule):
    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, FEATURES))
        self.discriminator = nn.Sequential(nn.Linear(FEATURES, 8), nn.LeakyReLU(), nn.Dropout(0.2), nn.Linear(8, 1))

    def forward(self, z):
        return self.generator(z)

    def training_step(self, batch, batch_idx):
        real, (optimizer_g, optimizer_d) = batch[0], self.optimizers()
        fake = self(torch.randn(len(real), 2, device=self.device))

        self.toggle_optimizer(optimizer_g)
        g_loss = F.softplus(-self.discriminator(fake)).mean()
        self.manual_backward(g_loss)
        optimizer_g.step()
        optimizer_g.zero_grad()
        self.untoggle_optimizer(optimizer_g)

        self.toggle_optimizer(optimizer_d)
        d_loss = (F.softplus(-self.discriminator(real)) + F.softplus(self.discriminator(fake.detach()))).mean()
        self.manual_backward(d_loss)
        optimizer_d.step()
        optimizer_d.zero_grad()
        self.untoggle_optimizer(optimizer_d)
        self.log_dict({"g_loss": g_loss, "d_loss": d_loss}, on_step=True, on_epoch=True)

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters(), self.hparams.lr) for part in (self.generator, self.discriminator)]


class UnifiedClassifier(unified.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net = network()

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.9)
        return [optimizer], [lr_scheduler.ExponentialLR(optimizer, 0.5)]


class UnifiedData(unified.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Points(3 * BATCH), BATCH, shuffle=True)

    def val_dataloader(self):
        return DataLoader(Points(2 * BATCH, seed=1), BATCH)


def own(cls, **arguments):
    return {"_target_": f"plain_modules.{cls.__name__}", **arguments}


def stock(name, **arguments):
    return {"_target_": f"pytorch_lightning.callbacks.{name}", **arguments}


def case(model=None, data=None, callbacks=(), **trainer):
    return {
        "model": model or own(Classifier),
        "data": data or own(Data),
        "trainer": {"max_epochs": 3, "log_every_n_steps": 1, **trainer},
        "callbacks": list(callbacks),
    }


CASES = {
    "epoch_scheduler": case(own(Classifier, scheduler="epoch"), callbacks=[stock("LearningRateMonitor")]),
    "one_cycle": case(
        own(Classifier, scheduler="one_cycle"), own(Data, order="weighted"), [stock("LearningRateMonitor")]
    ),
    "plateau": case(
        own(Classifier, scheduler="plateau"),
        own(Data, order="own_generator"),
        [stock("ModelCheckpoint", monitor="val_loss")],
    ),
    "accumulation": case(
        own(Classifier, scheduler="one_cycle"), own(Data, order="rotating", batches=4), accumulate_grad_batches=3
    ),
    "validation_inside_epochs": case(own(WithMetrics), own(Data, order="buckets", batches=4), val_check_interval=2),
    "validation_across_epochs": case(
        data=own(Data, order="set_epoch", val_loaders=2), val_check_interval=2, check_val_every_n_epoch=None
    ),
    "attributes": case(own(WithAttributes), check_val_every_n_epoch=2),
    "early_stopping": case(
        data=own(Data, batches=4),
        callbacks=[stock("EarlyStopping", monitor="val_loss", min_delta=100.0, patience=4)],
        max_epochs=10,
        val_check_interval=2,
    ),
    "stream": case(own(Classifier, scheduler="epoch"), own(Data, order="stream"), accumulate_grad_batches=2),
    "sized_stream": case(data=own(Data, order="sized_stream"), log_every_n_steps=2),
    "workers": case(data=own(Data, order="rotating", workers=2), max_epochs=2, limit_val_batches=0),
    "persistent_workers": case(data=own(Data, order="own_generator", workers=2, persistent=True), max_epochs=2),
    "stream_in_workers": case(
        data=own(Data, order="stream", batches=4, workers=2, persistent=True), max_epochs=2, limit_val_batches=0
    ),
    "gan": case(own(GAN), limit_val_batches=0),
    "manual_accumulation": case(own(AccumulatingByHand), limit_val_batches=0),
    "two_loaders": case(own(OnTwoLoaders), own(Data, order="two", batches=5), max_epochs=2),
    "reloaded_loaders": case(data=own(Data, order="growing", batches=2), reload_dataloaders_every_n_epochs=1),
    "max_steps": case(own(Classifier, scheduler="plateau"), max_epochs=-1, max_steps=8),
    "object_hyperparameters": case(
        own(
            GivenObjects,
            activation={"_target_": "torch.nn.PReLU"},
            optimizer={"_target_": "torch.optim.AdamW", "_partial_": True, "lr": 0.05},
        ),
        limit_val_batches=0,
    ),
    "unified_package": case(own(UnifiedClassifier), own(UnifiedData)),
}
