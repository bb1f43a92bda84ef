"""Results as pandas' dataframes. Nothing else needs pandas, so it is not installed with Lehr."""

import importlib
from collections.abc import Sequence
from typing import Any

from lehr.errors import InputError


def dataframe(rows: Sequence[Any], columns: Sequence[str]) -> Any:
    try:
        pandas = importlib.import_module("pandas")
    except ImportError as error:
        raise InputError("a dataframe needs pandas: pip install pandas") from error
    return pandas.DataFrame(rows, columns=columns)
