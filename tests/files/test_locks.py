"""Locks without `flock`, and replacing a file as Windows allows it."""

import errno
import fcntl
import multiprocessing
import os
import signal
from pathlib import Path

import filelock
import pytest

from lehr.errors import RunError
from lehr.files import atomic, locks
from lehr.storage.folder import RunFolder


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)


@pytest.mark.slow
def test_without_flock_a_living_holder_keeps_its_lock(no_flock):
    with locks.holding(Path("lock")), pytest.raises(filelock.Timeout):
        locks.acquire(Path("lock"), 0)
    locks.acquire(Path("lock"), 0).release()


@pytest.mark.slow
def test_without_flock_a_job_that_died_on_another_node_does_not_block_its_run(no_flock, monkeypatch):
    def die_holding():
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
        with RunFolder("run").locked():
            os.kill(os.getpid(), signal.SIGKILL)

    (job := multiprocessing.get_context("fork").Process(target=die_holding)).start()
    job.join()
    assert job.exitcode == -signal.SIGKILL and "another-node" in Path("run/.lock.lease").read_text()
    assert not RunFolder("run").is_in_use()


@pytest.mark.parametrize(("refusals", "content"), [(3, "new"), (100, "old")])
def test_on_windows_a_file_is_replaced_once_its_reader_has_closed_it(monkeypatch, refusals, content):
    replace, answers = Path.replace, iter(range(refusals))

    def while_it_is_read(self, target):
        if next(answers, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    Path("file").write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", while_it_is_read)
        patch.setattr("sys.platform", "win32")
        patch.setattr("time.sleep", lambda seconds: None)
        try:
            atomic.write_atomically(Path("file"), "new")
        except RunError as error:
            assert content == "old" and "Access is denied" in str(error)
    assert Path("file").read_text() == content and [path.name for path in Path().iterdir()] == ["file"]
