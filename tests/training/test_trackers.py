import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lehr.testing import stopping_at
from support import LEHR, logged, record, wandb_leet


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
    assert lehr("train", *tiny, "logger=wandb").err.count("The tracker failed") == 1
    assert record()["status"] == "finished"


@pytest.mark.parametrize(("key", "reason"), [(None, "not logged in"), ("a" * 40, "when connecting")])
def test_wandb_falls_back_to_offline_without_a_prompt(tiny, tmp_path, key, reason):
    with socket.socket() as silent_server:
        silent_server.bind(("127.0.0.1", 0))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")} | {
            "WANDB_BASE_URL": f"http://127.0.0.1:{silent_server.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_INIT_TIMEOUT": "2",
            "WANDB_CONFIG_DIR": str(tmp_path),
            "NETRC": str(tmp_path / "netrc"),
            **({"WANDB_API_KEY": key} if key else {}),
        }
        command = [*LEHR, "train", *tiny, "logger=wandb"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0 and reason in result.stderr, result.stderr
    assert len(offline_runs()) == 1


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
