"""A stop signal is answered within a batch, wherever the run is, and costs none of its steps."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from lehr.tasks.graph import TransE
from lehr.tasks.graph.data import GraphData
from lehr.testing import Crash, assert_same_run
from support import LEHR, checkpoint, logged, record, start_training, wait_for

ENDLESS = ["trainer.max_steps=1000000", "trainer.val_check_interval=1000000"]
SIGNALS = [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGINT]

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


@pytest.fixture
def tiny(tiny, monkeypatch):
    """Each validation and the test have several batches, and count as long."""
    monkeypatch.setattr("lehr.callbacks.exact_resume.callback.QUICK_SECONDS", 0)
    return [*tiny, "data.eval_batch_size=2"]


def acting_in(owner, method, call, action):
    """A patch, whose `calls` lists the method's calls, which acts at the start of call number `call`."""
    real, calls = getattr(owner, method), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            action()
        return real(*arguments, **options)

    patch = mock.patch.object(owner, method, counted)
    patch.calls = calls
    return patch


def crash():
    raise Crash


@pytest.mark.parametrize(("number", "call", "step"), list(zip(SIGNALS, [1, 2, 6, 10], [4, 4, 8, 12], strict=True)))
def test_a_validation_is_left_within_a_batch_and_repeated_after_the_resume(lehr, tiny, number, call, step):
    lehr("train", *tiny, "run_dir=alone")
    with (patch := acting_in(TransE, "validation_step", call, lambda: signal.raise_signal(number))):
        assert f"saved at step {step}" in lehr("train", *tiny, code=128 + number).err
    assert len(patch.calls) == call and step not in logged(key="val/mrr")
    lehr("resume", "run")
    assert_same_run(Path("alone"), Path("run"))


def test_a_validation_that_is_repeated_at_an_epochs_end_is_judged_at_its_own_step(lehr, tiny):
    lehr("train", *tiny, "trainer.val_check_interval=5", "optimizer.lr=1e-12", "run_dir=alone")
    with acting_in(TransE, "validation_step", 1, crash), pytest.raises(Crash):
        lehr("train", *tiny, "trainer.val_check_interval=5", "optimizer.lr=1e-12")
    lehr("resume", "run")
    assert record()["best_step"] == 5  # nothing is learnt, so the first validation stays the best
    assert_same_run(Path("alone"), Path("run"))


def test_a_kill_in_the_first_validation_loses_no_step(lehr, tiny):
    lehr("train", *tiny, "run_dir=alone")
    with acting_in(TransE, "validation_step", 2, crash), pytest.raises(Crash):
        lehr("train", *tiny)
    assert checkpoint()["global_step"] == 4
    with (patch := acting_in(TransE, "training_step", 0, crash)):
        lehr("resume", "run")
    assert len(patch.calls) == 8
    assert_same_run(Path("alone"), Path("run"))


@pytest.mark.parametrize("number", SIGNALS)
def test_the_test_is_left_at_once_and_no_part_of_it_is_recorded(lehr, tiny, number):
    lehr("train", *tiny, "run_dir=alone")
    with (patch := acting_in(TransE, "test_step", 2, lambda: signal.raise_signal(number))):
        lehr("train", *tiny, code=128 + number)
    assert len(patch.calls) == 2 and record()["status"] == "interrupted" and "test/mrr" not in record()["metrics"]
    lehr("resume", "run")
    assert_same_run(Path("alone"), Path("run"))


@pytest.mark.parametrize("number", SIGNALS)
def test_reading_is_left_at_once(lehr, tiny, number):
    with acting_in(GraphData, "load", 1, lambda: signal.raise_signal(number)):
        assert "Interrupted before training began" in lehr("train", *tiny, code=128 + number).err
    assert not Path("run").exists()


def test_a_long_validation_and_test_show_their_progress(lehr, tiny, monkeypatch):
    assert "batch" not in lehr("train", *tiny, "run_dir=quick").err
    monkeypatch.setattr("lehr.callbacks.progress._LONG_SECONDS", 0)
    shown = lehr("train", *tiny).err
    assert shown.count("validating: batch 1 of 4") == 3 and "testing: batch 1 of 4" in shown
    assert "testing: batch 1 of 4" in lehr("eval", "run").err


def test_a_closed_terminal_saves_the_run(tiny):
    ours, theirs = pty.openpty()
    become_its_session = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", become_its_session, *LEHR, "train", *tiny, *ENDLESS]
    process = subprocess.Popen(command, stdin=theirs)
    os.close(theirs)
    wait_for(lambda: os.read(ours, 4096) and Path("run/metrics.jsonl").exists() and logged())
    os.close(ours)
    assert process.wait(60) == 128 + signal.SIGHUP
    assert record()["status"] == "interrupted" and checkpoint()["global_step"] == record()["step"] > 0


def test_under_nohup_a_run_outlives_its_terminal(tiny):
    process = start_training(*tiny, *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    lines = len(Path("run/metrics.jsonl").read_text().splitlines())
    wait_for(lambda: len(Path("run/metrics.jsonl").read_text().splitlines()) > lines + 5 or process.poll())
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM


def test_a_programs_own_use_of_sigusr1_is_kept(lehr, tiny):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(None))
    try:
        with acting_in(TransE, "training_step", 2, lambda: signal.raise_signal(signal.SIGUSR1)):
            lehr("train", *tiny)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert heard and record()["status"] == "finished"
