"""Things that ordinary Lightning code does, under `lehr.fit`."""

import json
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, random_split

import lehr as library
from lehr.callbacks import Callback, ExactResume, ScheduledValues
from lehr.errors import InputError
from lehr.testing import assert_same_run, stopping_at
from plain_modules import Classifier, Data, Points, network
from support import checkpoint, logged, record, wandb_leet

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_checkpointing": False}


def fit(model=Classifier, data=Data, *overrides, **options):
    pl.seed_everything(0)
    options = {"run_dir": "run", "max_epochs": 3, "logger": False, "accelerator": "cpu"} | options
    return library.fit(model(), data(), *overrides, **options)


class Late(Classifier):
    """It makes its layers in `setup`."""

    def __init__(self):
        super().__init__()
        del self.net

    def setup(self, stage):
        if stage == "fit":
            self.net = network()


class Splitting(pl.LightningDataModule):
    def setup(self, stage):
        parts = random_split(torch.utils.data.TensorDataset(*next(iter(DataLoader(Points(24), 24)))), [12, 8, 4])
        if stage == "fit":
            self.train, self.val = parts[:2]
        self.test = parts[2]

    def train_dataloader(self):
        return DataLoader(self.train, 4, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 4)

    def test_dataloader(self):
        return DataLoader(self.test, 4)


def test_what_the_end_of_training_does_to_the_weights_is_stored_and_tested():
    class Zeroing(Classifier):
        def on_train_end(self):
            for weight in self.net[-1].parameters():
                weight.data.zero_()

    run = fit(Zeroing)
    assert run.metrics["test_loss"] == pytest.approx(float(torch.tensor(run.model().net[-1].out_features).log()))
    assert not checkpoint()["state_dict"]["net.4.weight"].any()


def test_a_callback_gives_the_mode_of_the_metric_that_is_named():
    def watcher():
        return [pl.callbacks.ModelCheckpoint(monitor="val_loss", mode="max")]

    assert fit(callbacks=watcher(), monitor="val_loss").metrics["val_loss"] == max(logged(key="val_loss").values())
    with pytest.raises(InputError, match="wants the max"):
        fit(callbacks=watcher(), monitor="val_loss", mode="min", run_dir="other")
    assert isinstance(library.load("run").model(), Classifier)


@pytest.mark.slow
def test_a_modules_own_checkpoints_lie_apart_and_supply_the_metric(lehr):
    class Saving(Classifier):
        def configure_callbacks(self):
            return pl.callbacks.ModelCheckpoint(filename="best", monitor="val_loss", mode="max", save_last=True)

    fit(Saving, run_dir="alone")
    with stopping_at(7, crash=True):
        fit(Saving)
    run = fit(Saving)
    assert_same_run(Path("alone"), Path("run"))
    assert run.metrics["val_loss"] == max(logged(key="val_loss").values())
    assert Path("run/checkpoints/lightning/best.ckpt").exists() and "ranked on val_loss" in lehr("report", "run").out


def test_extending_stretches_an_ended_schedule_and_shortening_is_refused(capfd):
    run = fit(Classifier, Data, "schedule@schedules.lr=linear")
    with pytest.raises(InputError, match="has done 3"):
        run.resume("trainer.max_epochs=2")
    assert run.status == "finished" and "test_loss" in run.metrics
    run.resume("trainer.max_epochs=4")
    assert "it is stretched" in capfd.readouterr().err
    assert record(run.path)["changes"][0]["keys"]["schedules.lr.total_steps"] == [9, None]


def test_evaluating_leaves_the_objects_alone():
    model = Classifier()
    run = library.fit(
        model, datamodule=Data(), run_dir="run", max_epochs=3, logger=False, monitor="val_loss", mode="max"
    )
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    run.evaluate("checkpoint=last")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(InputError, match="made already"):
        run.evaluate("data.batches=1")


def test_late_layers_and_a_random_split_are_the_runs_own_when_it_is_loaded():
    tested = {"test_loss": fit(Late, Splitting).metrics["test_loss"]}
    run = library.load("run")
    torch.manual_seed(99)
    assert pl.Trainer(**QUIET).test(run.model(), run.datamodule(), verbose=False) == [tested] == [run.evaluate()]
    assert run.evaluate("split=val") == {"val_loss": run.metrics["val_loss"]}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["test_lightning_habits.Late", "plain_modules.GAN"])
def test_plain_runs_are_averaged(lehr, monkeypatch, model):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    for group, target in (("model", model), ("data", "test_lightning_habits.Splitting")):
        Path("conf", group).mkdir(parents=True)
        Path("conf", group, "mine.yaml").write_text(f"_target_: {target}")
    for seed in "01":
        common = ["-cd", "conf", "model=mine", "data=mine", "logger=none", "trainer.max_epochs=1"]
        lehr("train", *common, f"seed={seed}", f"run_dir={seed}")
    lehr("average", "0", "1", "out=mean", "-cd", "conf")
    one, other, mean = (next(iter(checkpoint(run, "best")["state_dict"].values())) for run in ("0", "1", "mean"))
    torch.testing.assert_close(mean, (one + other) / 2)
    assert "bit for bit" not in lehr("resume", "mean", "-cd", "conf", "trainer.max_steps=2").err


def test_a_run_on_loaders_gives_its_model_and_knows_other_loaders(lehr):
    fit(data=lambda: DataLoader(Points(8), 4), logger=pl.loggers.CSVLogger("csv"), limit_val_batches=0)
    run = library.load("run")
    torch.testing.assert_close(run.model().state_dict(), checkpoint()["state_dict"])
    with pytest.raises(InputError, match="data was an object"):
        run.evaluate()
    assert "lehr.fit" in lehr.refuses("resume", "run")
    with pytest.raises(InputError, match=r"data\.examples is 8 there, and 12 here"):
        fit(data=lambda: DataLoader(Points(12), 4), limit_val_batches=0)


def test_a_pruned_module_is_warned_of_and_still_resumes(capfd):
    def pruning():
        return {"callbacks": [pl.callbacks.ModelPruning("l1_unstructured", amount=0.1)], "checkpoint_minutes": 1e-9}

    with stopping_at(7, crash=True):
        fit(**pruning())
    assert "ModelPruning" in capfd.readouterr().err
    assert fit(**pruning()).status == "finished" and record()["step"] == 9


@pytest.mark.slow
def test_calls_meant_for_a_logger_do_not_end_the_run(capfd):
    class Talking(Classifier):
        def on_train_epoch_end(self):
            self.logger.experiment.add_histogram("weights", self.net[0].weight)
            self.logger.log_text("notes", columns=["note"], data=[["hello"]])
            self.logger.log_metrics({"note": "text", "number": 3})

    fit(Talking, logger="wandb")
    assert capfd.readouterr().err.count("add_histogram goes nowhere. To keep it, choose logger=tensorboard") == 1
    assert logged(key="number") == {3: 3, 6: 3, 9: 3} and not logged(key="note")
    summary = json.loads(wandb_leet("summary", *Path("run/wandb").glob("offline-run-*")))["summary"]
    assert summary["note"] == "text" and "notes" in summary


def test_lehrs_own_callbacks_can_be_given_and_may_replace_a_metric():
    class Negating(Callback):
        def on_validated(self, metrics):
            metrics["val_loss"] = -metrics["val_loss"]

    fit(callbacks=[Negating(), ScheduledValues({"lr": lambda step: 0.01})], monitor="val_loss")
    values = [line["val_loss"] for line in logged() if "val_loss" in line]
    assert len(values) == 3 and record()["metrics"]["val_loss"] == min(values) < 0
    with pytest.raises(InputError, match="ExactResume of its own"):
        fit(callbacks=[ExactResume()], run_dir="other")
