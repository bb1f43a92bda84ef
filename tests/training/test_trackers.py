import json
from pathlib import Path

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lehr.testing import stopping_at
from support import logged, record, wandb_leet

pytestmark = pytest.mark.slow


def offline_runs():
    return sorted(Path("run/wandb").glob("offline-run-*"))


def test_wandb_gets_the_config_the_history_the_summary_and_the_pictures(lehr, tiny):
    assert "wandb sync" in lehr("train", *tiny, "logger=wandb", "monitor.mode=min").err
    (run,) = offline_runs()
    written = json.loads(wandb_leet("summary", run))
    assert written["config"]["model"]["dim"] == 8
    assert {name: written["summary"][name] for name in record()["metrics"]} == record()["metrics"]
    history = json.loads(wandb_leet("history", "--keys", "step,train/loss", run))["rows"]
    assert {line["step"]: line["train/loss"] for line in history if "train/loss" in line} == logged(key="train/loss")
    assert list(run.rglob("embeddings*.png")) and list(run.rglob("by_relation*.table.json"))


def test_a_resumed_run_keeps_its_wandb_id(lehr, tiny):
    with stopping_at(5):
        lehr("train", *tiny, "logger=wandb", code=143)
    lehr("resume", "run")
    assert [path.stem for path in Path("run").rglob("*.wandb")] == [f"run-{record()['id']}"] * 2


def test_a_failed_run_is_failed_in_wandb(lehr, tiny):
    lehr("train", *tiny, "logger=wandb", "optimizer.lr=1e38", code=1)
    assert json.loads(wandb_leet("summary", offline_runs()[0]))["state"] == "failed"


@pytest.mark.parametrize("method", ["init", "Run.log", "Run.finish"])
def test_a_wandb_fault_never_ends_training(lehr, tiny, monkeypatch, method):
    def broken(*arguments, **options):
        raise wandb.Error("broken")

    monkeypatch.setattr(f"wandb.{method}", broken)
    assert lehr("train", *tiny, "logger=wandb").err.count("The logger failed") == 1
    assert record()["status"] == "finished"


def test_tensorboard_gets_each_step_once(lehr, tiny):
    with stopping_at(6, crash=True):
        lehr("train", *tiny, "logger=tensorboard")
    lehr("resume", "run")
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(logged(key="train/loss"))
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(
        [*logged(key="train/loss").values()]
    )
    assert events.Tags()["images"] == ["media/embeddings"]
