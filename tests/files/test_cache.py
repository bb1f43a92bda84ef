import errno
import runpy
from pathlib import Path

import pytest
import torch

from families import FAMILIES
from lehr import progress
from lehr.core import kernels
from lehr.core.kernels import kernel
from lehr.errors import RunError
from lehr.files.cache import cached_folder
from lehr.testing import assert_same_run
from support import wait_for, write


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.write_bytes(b"abc"), lambda path: path.write_bytes(b"abcdeX"), Path.unlink],
    ids=["cut", "flipped", "gone"],
)
def test_a_damaged_cache_is_made_again(damage, caplog, tmp_path):
    fills = []

    def cached():
        return (
            cached_folder("test", tmp_path.name, lambda to: fills.append((to / "part").write_bytes(b"abcdef"))) / "part"
        )

    assert cached() == cached() and len(fills) == 1
    damage(cached())
    assert cached().read_bytes() == b"abcdef" and len(fills) == 2 and "is damaged" in caplog.text


def test_long_reading_shows_progress_and_short_reading_does_not(caplog, monkeypatch):
    caplog.set_level("INFO", "lehr")
    with progress.showing("Reading"):
        progress.at("a.txt", 1, 4)
    assert not caplog.text
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LATER_SECONDS", 0.01)
    with progress.showing("Reading"):
        progress.at("a.txt", 1, 4)
        wait_for(lambda: "Reading: a.txt, 25%" in caplog.text)


@pytest.fixture
def unwritable_cache(tmp_path, monkeypatch):
    """Below a file, since permissions do not stop root."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("LEHR_CACHE", str(tmp_path / "file/cache"))
    return tmp_path / "file/cache"


@pytest.mark.parametrize("family", ["bert", "vqvae"])
def test_a_cache_that_cannot_be_written_names_its_variable(family, lehr, unwritable_cache, tmp_path):
    message = lehr("train", *FAMILIES[family](tmp_path), "debug=smoke", code=1).err
    assert "LEHR_CACHE" in message and str(unwritable_cache) in message and "Traceback" not in message


def test_a_disk_that_fills_up_under_the_cache_names_its_variable(tmp_path):
    def fill(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RunError, match=r"(?s)No space left on device.*LEHR_CACHE"):
        cached_folder("test", tmp_path.name, fill)


DOUBLE = """
import numba

def double(values):
    for i in numba.prange(len(values)):
        values[i] *= 2
"""


def doubling_kernel():
    """From a file of its own, so that whatever numba writes beside the source shows."""
    if not Path("source").exists():
        write("source/double.py", DOUBLE)
    launch, values = kernel("void(f4[::1])")(runpy.run_path("source/double.py")["double"]), torch.tensor([21.0])
    launch(values)
    return values.item()


@pytest.fixture
def warned(monkeypatch):
    messages = []
    monkeypatch.setattr(kernels.log, "warning", lambda text, *values: messages.append(text % values))
    return messages


@pytest.mark.slow
def test_kernels_run_without_their_cache_and_say_so_once(unwritable_cache, warned):
    assert doubling_kernel() == doubling_kernel() == 42
    assert len(warned) == 1 and "LEHR_CACHE" in warned[0] and str(unwritable_cache) in warned[0]
    assert [path.name for path in Path("source").iterdir()] == ["double.py"]


@pytest.mark.slow
def test_kernels_run_with_a_damaged_cache_and_say_what_to_delete(tmp_path, monkeypatch, warned):
    monkeypatch.setenv("LEHR_CACHE", str(tmp_path / "cache"))
    assert doubling_kernel() == 42 and not warned
    halve(*tmp_path.glob("cache/kernels/*/*.nbi"))
    assert doubling_kernel() == 42
    assert len(warned) == 1 and "LEHR_CACHE" in warned[0] and str(tmp_path / "cache/kernels") in warned[0]


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "file"),
    [("bert", "text/*/train.tokens"), ("vqvae", "images/*/images"), ("vq_transformer", "codes/*/codes")],
)
def test_a_run_on_a_halved_cache_is_the_same_run(family, file, lehr, tmp_path, monkeypatch):
    monkeypatch.setenv("LEHR_CACHE", str(tmp_path / "cache"))
    arguments = ["train", *FAMILIES[family](tmp_path), "debug=smoke"]
    lehr(*arguments, "run_dir=whole")
    for path in (tmp_path / "cache").glob(file):
        halve(path)
    assert "is damaged, and is made again" in lehr(*arguments, "run_dir=halved").err
    assert_same_run(Path("whole"), Path("halved"))


def test_a_cache_is_made_on_a_file_system_without_flock(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    folder = cached_folder("test", tmp_path.name, lambda to: (to / "part").write_bytes(b"abc"))
    assert (folder / "part").read_bytes() == b"abc"
