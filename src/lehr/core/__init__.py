"""The public base classes and values that every family, built in or a user's own, is made from."""

from lehr.core.data import DataModule, Examples, HeldOutFraction, Splits, fingerprint
from lehr.core.optimizers import OptimizerRecipe
from lehr.core.results import Media, Prediction, Table
from lehr.core.schedules import Schedule
from lehr.core.task import Probability, Task, Totals

__all__ = [
    "DataModule",
    "Examples",
    "HeldOutFraction",
    "Media",
    "OptimizerRecipe",
    "Prediction",
    "Probability",
    "Schedule",
    "Splits",
    "Table",
    "Task",
    "Totals",
    "fingerprint",
]
