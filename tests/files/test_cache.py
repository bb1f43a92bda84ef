from pathlib import Path

import pytest

from lehr import progress
from lehr.files.cache import cached_folder
from support import wait_for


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
