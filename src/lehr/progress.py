"""Plain lines of progress for work that turns out to be long. They suit a log file as well as a terminal."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

FIRST_SECONDS, LATER_SECONDS = 2.0, 5.0

_state = {"stage": "", "place": ""}


def stage(text: str) -> None:
    """Name the work that is going on now."""
    _state.update(stage=text, place="")


def at(name: object, done: int, total: int) -> None:
    """Note how far the work on `name`, such as a file, has come."""
    _state["place"] = f"{name}, {min(1, done / max(1, total)):.0%}"


@contextmanager
def showing(text: str) -> Iterator[None]:
    """Log the stage every few seconds. A thread does it, so lines also come during one long call into a library."""
    began, ended = time.monotonic(), threading.Event()

    def show() -> None:
        seconds = FIRST_SECONDS
        while not ended.wait(seconds):
            log.info("%s (%.0f s)", ": ".join(filter(None, _state.values())), time.monotonic() - began)
            seconds = LATER_SECONDS

    stage(text)
    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
