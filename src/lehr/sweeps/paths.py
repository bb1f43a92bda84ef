"""A sweep keeps its arguments as they were typed, so its relative paths belong to the directory where that was."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any


def found(path: str, directories: Sequence[str]) -> str:
    """The path in the first of these directories that has it. If none has, as after a move, it stays relative."""
    return next((str(Path(place, path)) for place in directories if Path(place, path).exists()), path)


def with_paths_found(written: Any, checked: Any, directories: Sequence[str]) -> Any:
    """The `written` config with each path `found`. `checked`, its twin with absolute paths, shows which are paths."""
    if isinstance(written, dict) and isinstance(checked, dict):
        return {key: with_paths_found(value, checked.get(key), directories) for key, value in written.items()}
    is_path = isinstance(written, str) and checked == str(Path(written).absolute())
    return found(written, directories) if is_path else written
