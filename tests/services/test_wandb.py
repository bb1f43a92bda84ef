"""W&B's real client and command line, against a mock server."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import wandb

from lehr.loggers.wandb import WandbLogger
from lehr.testing import stopping_at
from services.mock_wandb import KEY, MockWandb
from support import logged, record, start_training, write

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def server(_no_account_and_no_other_host, monkeypatch):
    wandb.teardown()  # or the client would keep the settings of an earlier test
    with MockWandb() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        for name in ("WANDB_INIT_TIMEOUT", "WANDB__SERVICE_WAIT"):  # for a loaded machine
            monkeypatch.setenv(name, "120")
        yield server
        wandb.teardown()


@pytest.fixture
def train(lehr, tiny):
    return lambda *arguments, code=0: lehr("train", *tiny, "logger=wandb", *arguments, code=code).err


def wandb_command(*arguments):
    command = [sys.executable, "-m", "wandb", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr


def sync_as_told(message):
    wandb_command(*shlex.split(re.findall("wandb (sync .*)", message)[-1]))


def assert_has_the_whole_run(server, place="me/lehr"):
    """Each line of metrics.jsonl once, and in order. Only speed and memory may differ in a step that was done twice."""
    stored = server.runs[f"{place}/{record()['id']}"]

    def figures(lines):
        kept = [{k: v for k, v in line.items() if k.startswith(("train/", "val/", "test/"))} for line in lines]
        return [(line["step"], values) for line, values in zip(lines, kept, strict=True) if values]

    assert figures(stored.history) == figures(logged())
    assert {name: stored.summary[name] for name in record()["metrics"]} == record()["metrics"]
    assert stored.exit_code == 0
    return stored


def after_logging(monkeypatch, step, action):
    log, done = WandbLogger.log, []

    def log_and_act(self, at, values):
        log(self, at, values)
        if at == step and not done:
            done.append(action())

    monkeypatch.setattr(WandbLogger, "log", log_and_act)


def kill_wandbs_process():
    found = []
    for child in psutil.Process().children():  # earlier tests may have left some
        with suppress(psutil.NoSuchProcess):
            found += [child] * child.name().startswith("wandb-core")
    process = max(found, key=psutil.Process.create_time)
    process.kill()
    process.wait()


def test_an_online_run_arrives_whole(train, server):
    hook = sys.excepthook
    message = train("logger.tags=[a,b]", "logger.group=g", "logger.notes=n", "logger.entity=lab", "logger.project=p")
    stored = assert_has_the_whole_run(server, "lab/p")
    assert f"W&B: {server.url}/lab/p/runs/{record()['id']}" in message and "wandb sync" not in message
    labels = [stored.fields[key] for key in ("displayName", "tags", "groupName", "notes")]
    assert labels == ["transe-run", ["a", "b"], "g", "n"] and stored.config["model"]["dim"] == 8
    assert len(list(Path("run/wandb").glob("*run-*"))) == 1 and sys.excepthook is hook
    picture = f"/uploads/{record()['id']}/{stored.summary['media/embeddings']['path']}"
    assert server.uploads[picture] == Path("run/media/embeddings.png").read_bytes()


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_run_that_is_stopped_and_then_crashes_past_its_checkpoint_has_each_step_once(train, server, mode):
    with stopping_at(3):
        train(f"logger.mode={mode}", code=143)
    with stopping_at(11, crash=True):
        train(f"logger.mode={mode}")
    assert max(logged(key="train/loss")) > record()["step"]
    message = train(f"logger.mode={mode}")
    if mode == "offline":
        assert not server.requests
        sync_as_told(message)
    assert_has_the_whole_run(server)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_the_best_checkpoint_is_sent_once_and_only_if_asked_for(train, server, mode):
    def models():
        return [each for each in server.artifacts if each["artifactTypeName"] == "model"]

    with stopping_at(6):
        train("logger.artifact=true", f"logger.mode={mode}", code=143)
    said = train("logger.artifact=true", f"logger.mode={mode}")
    sync_as_told(said) if mode == "offline" else train("run_dir=without")
    expected = wandb.Artifact("expected", "model")
    expected.add_file("run/checkpoints/best.ckpt", "model.ckpt")
    (sent,) = models()
    assert (sent["artifactCollectionName"], sent["digest"]) == (f"model-{record()['id']}", expected.digest)
    assert json.loads(sent["metadata"]) == record()["metrics"] | {"step": record()["best_step"]}


def test_an_extended_run_goes_on_from_its_end(train, lehr, server):
    train()
    lehr("resume", "run", "trainer.max_steps=16")
    history = server.runs[f"me/lehr/{record()['id']}"].history
    assert [line["step"] for line in history if "train/loss" in line] == list(range(2, 17, 2))


def test_a_run_stays_offline_until_its_earlier_part_is_uploaded(train, server):
    with stopping_at(3):
        train("logger.mode=offline", code=143)
    with stopping_at(7):
        message = train(code=143)
    assert "an earlier part of this run must be uploaded first" in message and not server.runs
    sync_as_told(message)
    assert f"W&B: {server.url}" in train()
    assert_has_the_whole_run(server)


def test_after_a_lost_connection_the_run_ends_and_says_how_to_send_the_rest(train, server, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 1)
    after_logging(monkeypatch, 4, lambda: setattr(server, "is_cut", True))
    message = train()
    assert record()["status"] == "finished" and "W&B did not get the whole run" in message
    assert "lacks this run's tables" in message and server.runs[f"me/lehr/{record()['id']}"].exit_code is None
    server.is_cut = False
    sync_as_told(message)
    assert_has_the_whole_run(server)


def test_resuming_sends_what_a_lost_connection_kept_back(train, server, monkeypatch):
    with monkeypatch.context() as patch, stopping_at(7):
        patch.setenv("WANDB_FINISH_TIMEOUT", "1")
        after_logging(patch, 4, lambda: setattr(server, "is_cut", True))
        assert "resume the run online" in train(code=143)
    server.is_cut = False
    train()
    assert_has_the_whole_run(server)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_what_wandbs_process_held_when_it_was_killed_is_sent_again(train, server, monkeypatch, mode):
    after_logging(monkeypatch, 6, kill_wandbs_process)
    message = train(f"logger.mode={mode}")
    assert "failed" not in message
    if mode == "offline":
        sync_as_told(message)
    assert "media/embeddings" in assert_has_the_whole_run(server).summary


def test_an_offline_part_that_a_kill_cut_in_a_record_does_not_hold_up_the_rest(train, server):
    arguments = ["logger.mode=offline", "trainer.max_steps=200", "trainer.log_every_n_steps=1"]
    arguments += ["trainer.val_check_interval=100"]
    with stopping_at(190):
        train(*arguments, code=143)
    (part,) = Path("run/wandb").glob("*/*.wandb")
    assert part.stat().st_size > 2**15
    part.write_bytes(part.read_bytes()[: 2**15])  # as a SIGKILL leaves it
    sync_as_told(train(*arguments))
    assert_has_the_whole_run(server)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGTERM")
def test_a_scheduler_may_signal_every_process_of_the_job(lehr, tiny, server):
    process = start_training(*tiny, "logger=wandb", "trainer.max_steps=1000000", "trainer.val_check_interval=1000")
    for each in (*psutil.Process(process.pid).children(recursive=True), process):
        with suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGTERM)
    message = process.communicate(timeout=300)[1]
    assert process.returncode == 143 and "Traceback" not in message and "failed" not in message, message
    stored = server.runs[f"me/lehr/{record()['id']}"]
    assert [line["step"] for line in stored.history] == [line["step"] for line in logged()]
    assert stored.exit_code == 143


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no key", "not logged in"),
        ("wrong key", "no such key"),
        ("entity", "permission denied"),
        ("no server", "connecting"),
    ],
)
def test_a_run_that_cannot_go_online_is_kept_offline_without_a_prompt(train, server, monkeypatch, fault, reason):
    if fault == "no key":
        monkeypatch.delenv("WANDB_API_KEY")
    elif fault == "wrong key":
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
    elif fault == "no server":
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
        server.close()
    message = train("logger.entity=" + ("others" if fault == "entity" else "me"))
    assert reason in message and "wandb sync" in message and not server.runs, message
    assert len(list(Path("run/wandb").glob("offline-run-*"))) == 1


def test_wandb_offline_and_wandb_disabled_are_obeyed(train, lehr, server):
    wandb_command("disabled")
    assert "W&B is disabled (as its settings file says; `wandb enabled`" in train("run_dir=disabled")
    assert not Path("disabled/wandb").exists()
    wandb_command("offline")
    message = train()
    assert "W&B is offline (as its settings file says; `wandb online`" in message and "logged in" not in message
    assert "`wandb online`" in lehr("dashboard", "run").out and not server.requests
    sync_as_told(message)
    assert_has_the_whole_run(server)
    assert server.url in train("logger.mode=online", "run_dir=online")


def test_the_settings_file_says_where_runs_and_their_dashboard_go(train, lehr, server):
    write("wandb/settings", "[default]\nproject = thesis\nentity = lab\n")
    train()
    assert_has_the_whole_run(server, "lab/thesis")
    assert lehr("dashboard", "run").out.startswith(f"{server.url}/lab/thesis?nw=")


def test_a_dashboard_is_saved_or_the_user_is_told_why_not(train, lehr, server, monkeypatch):
    train()
    address = lehr("dashboard", "run").out
    (view,) = server.views
    assert (view["entityName"], view["projectName"]) == ("me", "lehr") and address.startswith(f"{server.url}/me/lehr")
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    assert "Validation" in [section["name"] for section in sections] and record()["id"] in view["spec"]
    assert "permission denied" in lehr("dashboard", "run", "--entity", "others", code=1).err
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.close()
    assert "W&B did not save the workspace" in lehr("dashboard", "run", code=1).err
    monkeypatch.delenv("WANDB_API_KEY")
    told = lehr("dashboard", "run", "--project", "p").out
    assert "W&B is not logged in" in told and "lehr dashboard run --project=p" in told


def test_a_value_that_wandb_would_refuse_is_named_before_training(lehr, tiny, monkeypatch):
    def refusal(*arguments):
        return lehr.refuses("train", *tiny, "logger=wandb", *arguments)

    assert re.search("logger.tags: .* is 65 characters", refusal(f"logger.tags=[ok,{'x' * 65}]"))
    assert re.search("logger.tags: .* empty", refusal("logger.tags=['']"))
    assert re.search("logger.project: .* cannot contain", refusal("logger.project=a/b"))
    assert re.search("logger.project: .* 128", refusal(f"logger.project={'x' * 129}"))
    for name, value in (("WANDB_TAGS", "x" * 65), ("WANDB_PROJECT", "a:b"), ("WANDB_MODE", "ofline")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert name in refusal()
    write("wandb/settings", "[default]\nmode = offline\nproject = a/b\n")
    assert re.search("project in .*settings: Invalid", refusal())
