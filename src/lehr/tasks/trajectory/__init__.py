"""Forecasting where pedestrians will walk.

To read the model beside Trajectron++ (Salzmann et al. 2020), take the files in this order:

1. `windows.py`: what an example is, and the shapes of a batch.
2. `network.py`: the encoder, the prior over latent classes, the decoder and the posterior.
3. `forecaster.py`: the settings and the loss.
4. `motion.py`: velocities, headings and the augmentations.
5. `evaluation.py` and `metrics.py`: how forecasts are measured.

Reading tracks begins in `data.py`, and `lehr predict` in `queries.py` and `outputs.py`.
"""

from lehr.tasks.trajectory.forecaster import TrajectoryForecaster
from lehr.tasks.trajectory.windows import Tracks

__all__ = ["Tracks", "TrajectoryForecaster"]
