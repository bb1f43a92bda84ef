"""A published encoder's files, for which one of Lehr's own runs can stand in."""

from pathlib import Path

from lehr.files import hub
from lehr.files.hub import NoAnswer, absolute, asks_for, is_local, read_settings
from lehr.storage.folder import RunFolder

__all__ = ["NoAnswer", "Source", "absolute", "asks_for", "is_local", "read_settings"]


class Source(hub.Source):
    def files_in(self, folder: Path) -> Path:
        if (folder / "config.json").exists() or not RunFolder(folder).holds_run:
            return folder
        from lehr.tasks.text.own_runs import exported  # which needs this module

        return exported(folder)
