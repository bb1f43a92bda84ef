"""Where Lehr's messages go: to standard error, and to the run's train.log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lehr.credentials import hidden
from lehr.files.atomic import reporting_write_errors

_LOGGER = logging.getLogger("lehr")

FILE_ONLY = {"file_only": True}
"""The `extra` of a message that the user gets in another way."""

_warned: set[str] = set()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            with suppress(OSError):  # a closed terminal must not end a run
                # sys.stderr is looked up each time, since the progress bar replaces it while it shows.
                print(prefix + hidden(record.getMessage()), file=sys.stderr, flush=True)


class _File(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return hidden(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next write that matters."""


def warn_once(logger: logging.Logger, message: str, key: str = "") -> None:
    """Log a warning, unless this command has given it already. Messages with the same `key` count as one."""
    if (key or message) not in _warned:
        logger.warning("%s", message)
    _warned.add(key or message)


def show_messages() -> None:
    """Begin a command: send Lehr's messages to standard error, and forget which warnings were given."""
    _warned.clear()
    if not any(isinstance(handler, _Console) for handler in _LOGGER.handlers):
        _LOGGER.addHandler(_Console())
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.propagate = False


class _Adopting(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for handler in _LOGGER.handlers if record.name.partition(".")[0] not in (_LOGGER.name, "filelock") else ():
            handler.handle(record)


@contextmanager
def adopting_messages(levels: dict[str, int | str]) -> Iterator[None]:
    """Send the messages of a project's own loggers where Lehr's go. `levels` are by logger; "" is the root."""
    before, handler = {name: logging.getLogger(name).level for name in levels}, _Adopting()
    logging.getLogger().addHandler(handler)
    try:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def copying_messages_to(path: Path) -> Iterator[None]:
    with reporting_write_errors(path):
        handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _LOGGER.addHandler(handler)
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        with suppress(OSError):
            handler.close()
