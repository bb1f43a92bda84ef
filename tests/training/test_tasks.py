"""A `Task` that uses more of Lightning than `losses` and `tally`."""

from pathlib import Path

import pytest
import torch

import lehr as library
from families import FAMILIES
from lehr.core import streams
from lehr.tasks.graph import TransE
from lehr.tasks.text import MaskedLanguageModel
from lehr.testing import check_contract, stopping_at
from support import checkpoint, logged, record

SOURCE = """
import torch
from lehr.tasks.graph import TransE

class Logging(TransE):
    def losses(self, batch):
        self.log("size", float(len(batch)), on_step=True, on_epoch=True)
        losses = super().losses(batch)
        return losses | {"rare": torch.tensor(5.0)} if self.global_step % 4 == 0 else losses

    def on_validation_epoch_end(self):
        self.log("val/steps_left", 8.0 - self.global_step)
        self.log("val/undefined", torch.nan)

class Grouped(TransE):
    def configure_optimizers(self):
        groups = [{"params": self.entities.parameters(), "lr": 1e-5}, {"params": self.relations.parameters()}]
        return torch.optim.Adam(groups, 1e-2)

class TwoOptimizers(TransE):
    automatic_optimization = False

    def configure_optimizers(self):
        return torch.optim.Adam(self.entities.parameters(), 1e-3), torch.optim.SGD(self.relations.parameters(), 0.5)
"""

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


@pytest.fixture
def own(tiny):
    Path("conf/experiment").mkdir(parents=True)
    Path("own_tasks.py").write_text(SOURCE)
    for name in ("Logging", "Grouped", "TwoOptimizers"):
        Path(f"conf/experiment/{name}.yaml").write_text(f"# @package _global_\nmodel:\n  _target_: own_tasks.{name}")
    return [*tiny, "-cd", "conf"]


def rates(run="run"):
    return [group["lr"] for state in checkpoint(run)["optimizer_states"] for group in state["param_groups"]]


def test_what_it_logs_is_recorded_and_can_be_monitored(lehr, own):
    lehr("train", *own, "experiment=Logging", "monitor.metric=val/steps_left", "trainer.log_every_n_steps=4")
    assert logged(key="size_epoch")[5] == pytest.approx((4 * 32 * 32 + 6 * 6) / 134)
    assert logged(key="val/steps_left") == {4: 4, 8: 0, 12: -4} and record()["best_step"] == 4
    assert logged(key="train/rare") == {4: 5, 8: 5, 12: 5}  # on one step in four


def test_a_monitored_metric_that_is_always_nan_is_not_called_unmeasured(lehr, own):
    said = lehr("train", *own, "experiment=Logging", "monitor.metric=val/undefined").err
    assert "val/undefined was never a finite number" in said and record()["best_step"] == 12


def test_a_schedule_scales_each_groups_own_rate(lehr, own):
    lehr("train", *own, "experiment=Grouped")
    assert rates() == pytest.approx([1e-5, 1e-2])
    lehr("train", *own, "experiment=Grouped", "schedule@schedules.lr=linear", "run_dir=falling")
    assert rates("falling") == pytest.approx([1e-5 / 12, 1e-2 / 12])


def test_several_optimizers_each_take_their_step(lehr, own, tmp_path):
    lehr("train", *own, "experiment=TwoOptimizers", "trainer.max_steps=0", "run_dir=start")
    lehr("train", *own, "experiment=TwoOptimizers")
    assert rates() == pytest.approx([1e-3, 0.5]) and list(logged(key="val/mrr")) == [4, 8, 12]
    assert not any(checkpoint("start")["state_dict"][name].equal(w) for name, w in checkpoint()["state_dict"].items())


@pytest.mark.parametrize("name", ["Logging", "TwoOptimizers"])
def test_they_resume_exactly(own, tmp_path, name):
    check_contract([*FAMILIES["transe"](tmp_path), f"experiment={name}"], tmp_path, ["conf"])


def test_any_optimizer_of_torch_can_be_chosen(lehr, own):
    Path("conf/optimizer").mkdir()
    Path("conf/optimizer/rmsprop.yaml").write_text("_target_: torch.optim.RMSprop\n_partial_: true\nlr: 1\nalpha: 0.5")
    assert "Did you mean optimizer.alpha" in lehr.refuses("train", *own, "optimizer=rmsprop", "optimizer.alfa=1")
    lehr("train", *own, "optimizer=rmsprop", "optimizer.lr=0.02")
    (group,) = checkpoint()["optimizer_states"][0]["param_groups"]
    assert (group["lr"], group["alpha"]) == (0.02, 0.5)


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ("trainer.fast_dev_run=2", 2),
        ("trainer.max_epochs=3 trainer.limit_train_batches=2", 6),
        ("trainer.max_epochs=4 trainer.check_val_every_n_epoch=2", 20),
        ("trainer.max_steps=7 trainer.limit_val_batches=0", 7),
    ],
)
def test_the_trainers_arguments_apply(lehr, tiny, arguments, steps):
    unlimited = [argument for argument in tiny if not argument.startswith(("trainer.max", "trainer.val"))]
    lehr("train", *unlimited, *arguments.split())
    assert (record()["status"], record()["step"]) == ("finished", steps) and "test/mrr" in record()["metrics"]


def test_overfitting_repeats_the_same_batches(lehr, tiny, monkeypatch):
    seen, losses = [], TransE.losses
    monkeypatch.setattr(TransE, "losses", lambda self, batch: (seen.append(batch.tolist()), losses(self, batch))[1])
    lehr("train", *tiny, "trainer.overfit_batches=2")
    assert seen == seen[:2] * 6 and seen[0] != seen[1]


def test_a_stock_timer_stops_a_run(lehr, tiny):
    timer = ["callbacks.timer._target_=pytorch_lightning.callbacks.Timer", "callbacks.timer.duration={seconds:1}"]
    lehr("train", *tiny, *timer, "trainer.max_steps=1000000")
    assert record()["stop_reason"] == "its time was up" and list(logged(key="val/mrr"))[-1] == record()["step"]


def test_an_averaged_run_trains_at_the_rate_that_its_config_says(lehr, tiny):
    lehr("train", *tiny)
    lehr("average", "run", "run", "out=new", "optimizer.lr=0.0005")
    lehr("resume", "new", "trainer.max_steps=2")
    assert rates("new") == [0.0005] and logged("new", "schedule/lr")[2] == 0.0005


def test_a_run_is_no_config_folder(lehr, tiny):
    lehr("train", *tiny)
    assert "lehr resume" in lehr.refuses("train", "--config-dir", "run")


@pytest.mark.parametrize("way", ["trainer.accumulate_grad_batches=2", "trainer.devices=2"])
def test_berts_loss_is_a_mean_over_tokens_not_over_batches(lehr, tmp_path, way):
    common = [*FAMILIES["bert"](tmp_path), "model.dropout=0", "optimizer=sgd", "optimizer.lr=1", "logger=none"]
    common += ["schedule@schedules.lr=constant", "trainer.gradient_clip_val=null", "trainer=cpu"]
    start = library.train(*common, "trainer.max_steps=0", "run_dir=start")
    lehr("train", *common, way, "trainer.max_steps=1", "run_dir=run")

    model, data, total, counts = start.model(), start.datamodule(), 0, []
    for rank, number in [(0, 0), (1, 0)] if "devices" in way else [(0, 0), (0, 1)]:
        batch = data.splits.train[data.training_order(rank, 2 if "devices" in way else 1).indices(number)]
        streams.reseed(0, "step", rank, number)
        total = total + model.losses(batch)["loss"] * model.batch_weight
        counts.append(model.batch_weight)
    (total / sum(counts)).backward()
    assert counts[0] != counts[1] and logged(key="train/loss")[1] == pytest.approx(total.item() / sum(counts))
    for name, weight in model.named_parameters():
        torch.testing.assert_close(checkpoint()["state_dict"][name], weight - weight.grad)


def test_bert_is_made_with_its_own_defaults(lehr, tmp_path):
    lehr("train", *FAMILIES["bert"](tmp_path), "trainer.max_steps=0", "logger=none", "run_dir=run")
    model = MaskedLanguageModel(library.load("run").datamodule().splits.info)
    assert (len(model.encoder.blocks), model.encoder.words.embedding_dim) == (2, 128)
    lehr("export", "run", "out=out")
    unused = ["data.tokenizer=out", "data.vocab_size=99", "data.lowercase=false", "trainer.max_steps=0", "logger=none"]
    messages = lehr("train", *FAMILIES["bert"](tmp_path), *unused).err
    assert "data.vocab_size does nothing" in messages and "data.lowercase does nothing" in messages


def test_a_stored_config_does_not_choose_where_to_write(lehr, tiny):
    keep = ["callbacks.keep._target_=pytorch_lightning.callbacks.ModelCheckpoint", "callbacks.keep.dirpath=elsewhere"]
    with stopping_at(2):
        lehr("train", *tiny, *keep, code=143)
    assert "callbacks.keep.dirpath" in lehr.refuses("resume", "run")
    assert "Resuming" in lehr("train", *tiny, *keep).err and list(Path("elsewhere").glob("*.ckpt"))
