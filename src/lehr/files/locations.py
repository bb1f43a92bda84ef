"""Where Lehr keeps what it downloads and what it derives."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def data_home() -> Path:
    """`LEHR_DATA`: named data sets, one folder each. It may be read-only."""
    return _from_environment("LEHR_DATA", "data")


def cache_home() -> Path:
    """`LEHR_CACHE`: what Lehr can make again, such as compiled kernels."""
    return _from_environment("LEHR_CACHE", "derived")


def _from_environment(variable: str, default_name: str) -> Path:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else user_cache_path("lehr") / default_name
