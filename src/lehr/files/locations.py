"""Where Lehr keeps what it downloads and what it derives."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def data_home() -> Path:
    """`LEHR_DATA`: named data sets, one folder each. It may be read-only."""
    return Path(os.environ.get("LEHR_DATA") or user_cache_path("lehr") / "data").expanduser().absolute()


def cache_home() -> Path:
    """`LEHR_CACHE`: what Lehr can make again, such as compiled kernels."""
    return Path(os.environ.get("LEHR_CACHE") or user_cache_path("lehr") / "derived").expanduser().absolute()
