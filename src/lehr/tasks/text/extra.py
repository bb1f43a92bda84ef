"""The optional transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lehr.errors import InputError


@contextmanager
def quiet_transformers(needed_for: str) -> Iterator[Any]:
    """The library, without its progress bars and its reports on loading, whose findings Lehr words itself."""
    try:
        import transformers
    except ImportError:
        raise InputError(f"{needed_for} needs transformers: pip install 'lehr[transformers]'.") from None
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
