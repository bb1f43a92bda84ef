"""Forecasting where pedestrians will walk."""

from lehr.tasks.trajectory.forecaster import TrajectoryForecaster
from lehr.tasks.trajectory.windows import Tracks

__all__ = ["Tracks", "TrajectoryForecaster"]
