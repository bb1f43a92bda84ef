"""Plain LightningModules under `lehr train` and `lehr.fit`."""

import json
import os
import signal
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from torch.utils.data import DataLoader

import lehr as library
from lehr.callbacks import ExactResume
from lehr.config import Catalog, compose
from lehr.errors import InputError
from lehr.testing import assert_same_run, check_contract, stopping_at
from lehr.training.lifecycle import train
from plain_modules import CASES, Classifier, Data, GivenObjects, Points
from support import ROOT, checkpoint, logged, record, start_training

CPU = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_checkpointing": False}

pytestmark = pytest.mark.slow


def write(name, content):
    Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
    Path("conf", f"{name}.yaml").write_text(yaml.safe_dump(content))


def arguments_of(name):
    """A case of the matrix, as ordinary group files."""
    case = CASES[name]
    write("model/mine", case["model"])
    write("data/mine", case["data"])
    write("callbacks/mine", {f"number{place}": callback for place, callback in enumerate(case["callbacks"])})
    trainer = [f"trainer.{key}={json.dumps(value)}" for key, value in case["trainer"].items()]
    return [
        "-cd",
        "conf",
        "model=mine",
        "data=mine",
        "callbacks=[default,mine]",
        "logger=none",
        "trainer=cpu",
        *trainer,
    ]


@pytest.fixture
def mine():
    return [*arguments_of("epoch_scheduler"), "run_dir=run"]


@pytest.mark.parametrize("name", CASES)
def test_a_run_that_crashes_after_every_step_is_the_run_that_was_left_alone(lehr, name):
    arguments, catalog = [*arguments_of(name), "trainer.checkpoint_minutes=1e-9"], Catalog(["conf"])
    assert "bit for bit" not in lehr("train", *arguments, "run_dir=alone").err
    config, step = compose([*arguments[2:], "run_dir=run"], catalog), 0  # once, since it takes longer than a run
    while step < record("alone")["step"]:
        with stopping_at(step + 1, crash=True):
            train(config, catalog)
        step = record()["step"]
    lehr("resume", "run", "-cd", "conf")
    assert_same_run(Path("alone"), Path("run"))


@pytest.mark.parametrize("name", ["attributes", "gan", "unified_package"])
def test_two_ranks_resume_exactly(name, tmp_path):
    arguments = [a for a in arguments_of(name)[2:] if not a.startswith(("trainer.max", "trainer.check", "trainer.log"))]
    check_contract([*arguments, "trainer.devices=2", "trainer.strategy=ddp"], tmp_path, ["conf"])


def test_a_killed_run_resumes_exactly(lehr, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    arguments = [*arguments_of("validation_inside_epochs"), "trainer.max_epochs=40"]
    process = start_training(*arguments, "run_dir=run", marker='"step": 9,')
    process.kill()
    assert process.wait() == -signal.SIGKILL and record()["status"] == "running"
    assert "Resuming" in lehr("resume", "run", "-cd", "conf").err
    lehr("train", *arguments, "run_dir=alone")
    assert_same_run(Path("alone"), Path("run"))


def test_with_nothing_set_it_trains_as_under_a_stock_trainer(lehr, mine):
    lehr("train", *mine, "seed=3")
    pl.seed_everything(3)
    model = Classifier(scheduler="epoch")
    pl.Trainer(max_epochs=3, callbacks=[ExactResume("stock")], **CPU).fit(model, Data())
    torch.testing.assert_close(checkpoint()["state_dict"], model.state_dict(), rtol=0, atol=0)
    assert list(logged(key="val_loss")) == [3, 6, 9] and record()["best_step"] == 9
    assert list(record()["metrics"]) == ["val_loss", "test_loss"]
    assert lehr("eval", "run", "-cd", "conf", "--json").json() == {"test_loss": record()["metrics"]["test_loss"]}
    assert "max_steps: -1" in lehr("train", *mine, "--cfg").out


@pytest.mark.parametrize("way", ["monitor", "checkpoint"])
def test_any_logged_name_chooses_the_best_checkpoint(lehr, mine, way):
    name = "train_loss_epoch" if way == "monitor" else "val_loss"
    stock = {
        "_target_": "pytorch_lightning.callbacks.ModelCheckpoint",
        "monitor": name,
        "mode": "max",
        "save_last": True,
    }
    write("callbacks/mine", {"keep": stock} if way == "checkpoint" else {})
    lehr("train", *mine, *[f"monitor.metric={name}", "monitor.mode=max"] * (way == "monitor"))
    values = logged(key=name)
    assert record()["best_step"] == checkpoint(name="best")["global_step"] == max(values, key=values.get)
    assert record()["metrics"][name] == max(values.values())
    assert Path("run/checkpoints/keep/last.ckpt").exists() == (way == "checkpoint")


@pytest.mark.parametrize(
    ("arguments", "steps", "validations"),
    [
        ("trainer.limit_train_batches=2", 6, [2, 4, 6]),
        ("trainer.overfit_batches=1", 3, [1, 2, 3]),
        ("trainer.fast_dev_run=true", 1, [1]),
        ("trainer.val_check_interval=4", 9, [4, 8, 9]),
        ("trainer.val_check_interval=0.67", 9, [2, 5, 8]),
        ("trainer.check_val_every_n_epoch=2", 9, [6]),
        ("trainer.max_steps=4", 4, [3, 4]),
        ("trainer.precision=16-mixed trainer.strategy=auto trainer.gradient_clip_val=1", 9, [3, 6, 9]),
    ],
)
def test_the_trainers_arguments_apply(lehr, mine, arguments, steps, validations):
    lehr("train", *mine, *arguments.split())
    assert (record()["status"], record()["step"], list(logged(key="val_loss"))) == ("finished", steps, validations)


def test_a_time_limit_stops_a_run_which_can_be_given_more(lehr, mine):
    lehr("train", *mine, "trainer.max_epochs=-1", "trainer.max_time={seconds:1}")
    step = record()["step"]
    assert record()["stop_reason"] == "its time was up" and step > 0
    lehr("resume", "run", "-cd", "conf", "trainer.max_time=00:01:00:00", f"trainer.max_steps={step + 2}")
    assert (record()["step"], record()["stop_reason"]) == (step + 2, None)


def test_more_epochs_extend_a_run_exactly(lehr, mine):
    lehr("train", *mine, "trainer.max_epochs=2")
    assert "trainer.max_epochs=N" in lehr.refuses("train", *mine)
    lehr("resume", "run", "-cd", "conf", "trainer.max_epochs=3")
    lehr("train", *mine, "run_dir=alone")
    assert_same_run(Path("alone"), Path("run"))


def test_stock_loggers_write_beside_the_runs_own(lehr, mine):
    write("logger/csv", {"csv": {"_target_": "pytorch_lightning.loggers.CSVLogger"}})
    lehr("train", *mine, "logger=[wandb,csv]")
    (table,) = Path("run").rglob("metrics.csv")
    assert "test_loss" in table.read_text() and list(Path("run/wandb").glob("offline-run-*"))


def test_a_schedule_governs_the_rate_in_the_models_section(lehr):
    arguments = [*arguments_of("attributes"), "model.lr=0.09", "schedule@schedules.lr=linear", "run_dir=run"]
    with stopping_at(4):
        lehr("train", *arguments, code=143)
    assert checkpoint()["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.09 * (1 - 3 / 9))
    lehr("resume", "run", "-cd", "conf")
    assert logged(key="schedule/lr") == pytest.approx({step: 0.09 * (1 - step / 9) for step in range(10)})


def test_a_diverging_module_is_stopped(lehr, mine):
    assert "diverged at step" in lehr("train", *mine, "model.lr=1e30", code=1).err
    assert record()["status"] == "failed"


def test_a_search_prunes_and_is_reported(lehr):
    search = ["-m", "sweep.sampler=random", "sweep.trials=6", "sweep.startup_trials=1", "model.lr=interval(0.001,0.9)"]
    arguments = [*arguments_of("epoch_scheduler"), *search, "run_dir=run"]
    assert "monitor.metric" in lehr.refuses("train", *arguments)
    result = lehr("train", *arguments, "monitor.metric=val_loss")
    assert {record(path.parent)["status"] for path in Path("run").glob("*/run.json")} == {"finished", "pruned"}
    assert "ranked on val_loss" in result.out and "test_loss" in result.out
    lehr("report", "run", "--html", "report.html")
    lehr("train", "-cd", "run/conf", "-cd", "conf", "experiment=best", "logger=none", "run_dir=again")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model.activaton=1", "Did you mean model.activation"),
        ("model.optimizer.weight_decy=1", "model.optimizer.weight_decay"),
        ("model.activation._target_=os.mkdir", "no config file names"),
        ("data.workerz=1", "data.workers"),
        ("trainer.limit_train_batchs=1", "trainer.limit_train_batches"),
        ("trainer.limit_train_batches=many", "trainer.limit_train_batches=many"),
        ("trainer.strategy=dpp", "dpp"),
        ("trainer.precision=17", "17"),
        ("trainer.max_epochs=1.5", "whole number"),
        ("optimizer=adam", "optimizer would do nothing"),
        ("schedule@schedules.dropout=linear", "no schedulable number"),
        ("data=unified", "cannot mix"),
    ],
)
def test_a_mistake_is_refused_before_any_work(lehr, arguments, expected):
    write("data/unified", CASES["unified_package"]["data"])
    assert expected in lehr.refuses("train", *arguments_of("object_hyperparameters"), *arguments.split())


def test_a_stored_run_names_no_code_by_itself(lehr):
    lehr("train", *arguments_of("object_hyperparameters"), "run_dir=run")
    assert "--config-dir" in lehr.refuses("eval", "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("torch.nn.PReLU", "os.getpid"))
    for command in ("eval", "resume"):
        assert "model.activation._target_ is os.getpid" in lehr.refuses(command, "run", "-cd", "conf")


def test_lightnings_warnings_reach_the_user(lehr, mine, monkeypatch):
    monkeypatch.setattr(Classifier, "setup", lambda self, stage: self.net.eval(), raising=False)
    assert "warning: Found 6 module(s) in eval mode" in lehr("train", *mine).err
    assert "eval mode" in Path("run/train.log").read_text()


def fit(**options):
    pl.seed_everything(0)
    options = {"run_dir": "run", "max_epochs": 3, "logger": False, "accelerator": "cpu"} | options
    return library.fit(model := Classifier(lr=0.02), Data(), **options), model


def test_objects_are_fitted_resumed_extended_and_loaded():
    alone, _ = fit(run_dir="alone", monitor="val_loss")
    with stopping_at(4, crash=True):
        fit(max_epochs=2, monitor="val_loss")
    run, model = fit(monitor="val_loss")
    assert_same_run(Path("alone"), Path("run"))
    assert run.config["model"]["lr"] == 0.02 and run.metrics == alone.metrics
    torch.testing.assert_close(model.state_dict(), checkpoint(name="best")["state_dict"], rtol=0, atol=0)
    torch.testing.assert_close(fit(monitor="val_loss")[1].state_dict(), model.state_dict(), rtol=0, atol=0)
    loaded = library.load("run")
    pl.seed_everything(0)
    assert loaded.evaluate() == run.evaluate() == {"test_loss": run.metrics["test_loss"]}
    assert loaded.model().hparams.lr == 0.02 and isinstance(loaded.datamodule(), Data)


def test_loaders_callbacks_loggers_and_trainer_objects_are_taken():
    stopping = pl.callbacks.EarlyStopping("val_loss", min_delta=100.0, patience=1)
    training, val = (DataLoader(Points(8, seed), 4) for seed in (0, 1))
    parts = {
        "callbacks": [stopping],
        "logger": pl.loggers.CSVLogger("csv"),
        "profiler": pl.profilers.PassThroughProfiler(),
    }
    run = library.fit(Classifier(), training, val_dataloaders=val, run_dir="run", max_epochs=9, **parts)
    assert record()["step"] == 4 and "did not improve" in record()["stop_reason"]
    assert list(run.metrics) == ["val_loss"] and list(Path("csv").rglob("metrics.csv"))


def test_a_class_that_no_file_holds_is_fitted_on_two_ranks():
    class Local(Classifier):
        pass

    run = library.fit(Local(), Data(batches=4), run_dir="run", max_epochs=2, devices=2, accelerator="cpu", logger=False)
    assert record()["step"] == 4 and record()["hardware"]["ranks"] == 2 and "test_loss" in run.metrics


def test_an_argument_that_was_an_object_is_asked_for():
    model = GivenObjects(torch.nn.PReLU(), torch.optim.Adam)
    run = library.fit(model, Data(), run_dir="run", max_epochs=1, logger=False, limit_val_batches=0)
    assert isinstance(run.model(), GivenObjects)
    with pytest.raises(InputError, match=r"model\.activation was an object"):
        library.load("run").model()


@pytest.mark.parametrize("callbacks", ["default", "[default,curvature]"])
def test_a_recurrent_layer_keeps_its_own_weights_through_a_resume_and_a_trial_step(tmp_path, callbacks):
    """It holds them in a list too, which must not be replaced by copies that no optimizer moves."""
    parts = {"network": {"_target_": "instrumented.Recurrent"}}
    parts["optimizer"] = {"_target_": "torch.optim.Adam", "_partial_": True}
    write("model/recurrent", {"_target_": "moons.Classifier", **parts})
    settings = ["model=recurrent", "data=moons", "data.count=120", f"callbacks={callbacks}"]
    check_contract(settings, tmp_path, ["conf", ROOT / "examples/plain_classifier"])
    steps = checkpoint("stopped")["optimizer_states"][0]["state"].values()
    assert [int(state["step"]) for state in steps] == [10] * 4


def test_environments_that_a_module_holds_go_on_where_they_were(lehr, tmp_path):
    pytest.importorskip("gymnasium")
    write("model/balancing", {"_target_": "instrumented.Balancing"})
    check_contract(["model=balancing"], tmp_path, ["conf"])
    shown = ["trainer.max_steps=60", "callbacks.progress.line_seconds=1e-9", "logger=none"]
    said = lehr("train", "-cd", "conf", "model=balancing", *shown).err
    assert "may not resume" not in said and "train/reward 1.0000" in said


def test_a_built_in_model_that_fit_trained_answers_the_command_line(lehr):
    from lehr.tasks.graph import TransE
    from lehr.tasks.graph.data import Geography

    data = Geography(batch_size=64)
    run = library.fit(TransE(data.load().info, dim=8), data, "logger=none", run_dir="run", max_steps=2)
    answer = lehr("predict", "run", "head=Kyiv", "relation=city_in", "--json").json()
    assert answer == run.predict(head="Kyiv", relation="city_in") and len(answer) == 10
