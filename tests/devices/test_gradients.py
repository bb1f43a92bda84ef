"""What only a GPU does to gradients, done on the CPU: NCCL's dense messages, and float16's scaled loss."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import torch.distributed as dist

from families import FAMILIES
from lehr.callbacks import NaNGuard
from lehr.callbacks.gradient_noise import GradientNoise
from lehr.callbacks.gradients import GradientNorm
from lehr.core import Task
from lehr.core.optimizers import SGD
from support import checkpoint

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.slow
@pytest.mark.parametrize("accumulated", [1, 2])
def test_sparse_gradients_travel_as_dense_messages_and_give_the_dense_result(lehr, monkeypatch, accumulated):
    sent, all_gather = [], dist.all_gather
    monkeypatch.setattr(dist, "all_gather", lambda parts, own: (sent.append(own), all_gather(parts, own))[1])
    common = [*FAMILIES["transe"](Path.cwd()), "trainer=ddp", "trainer.accelerator=cpu", "logger=none", "optimizer=sgd"]
    common += [
        "optimizer.momentum=0",
        "optimizer.lr=1",
        "trainer.max_steps=6",
        "data.batch_size=2",
        "model.negatives=2",
    ]
    for sparse in ("false", "true"):
        options = f"model.sparse={sparse}", f"trainer.accumulate_grad_batches={accumulated}", f"run_dir={sparse}"
        lehr("train", *common, *options)
    torch.testing.assert_close(checkpoint("true")["state_dict"], checkpoint("false")["state_dict"])
    rows = [message for message in sent if message.is_floating_point()]
    assert len(rows) == 6 * 2 and not any(message.is_sparse for message in sent)  # each step, both tables
    assert max(map(len, rows)) <= 2 * 4 * accumulated < 24  # only the rows that a rank used


class Slope(Task):
    """Its gradient is (3, 4)."""

    optimizer_recipe = SGD(lr=1.0)

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))

    def losses(self, batch):
        return {"loss": (self.weight * torch.tensor([3.0, 4.0])).sum()}


@pytest.mark.parametrize("clipper", ["guard", "trainer", "noise"])
def test_in_float16_the_true_gradient_is_measured_and_clipped(clipper):
    def moved(scale):
        callbacks = {"guard": [NaNGuard(1.0)], "trainer": [], "noise": [GradientNoise(0.01, 1.0)]}[clipper]
        plugin = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))
        model, norm = Slope(), GradientNorm()
        pl.Trainer(
            accelerator="cpu",
            max_steps=1,
            plugins=[plugin],
            callbacks=[norm, *callbacks],
            gradient_clip_val=1.0 if clipper == "trainer" else None,
            **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False),
        ).fit(model, [torch.zeros(1)])
        assert norm.measure() == {"train/gradient_norm": pytest.approx(5)}
        return model.weight.tolist()

    assert (unscaled := moved(1.0)) == pytest.approx([-0.6, -0.8], abs=0.05)
    assert moved(2.0**16) == pytest.approx(unscaled)
