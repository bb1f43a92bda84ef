"""Reading numbers from a device. Each read makes the host wait until the device has done all that it was given."""

from collections.abc import Sequence

import torch
from torch import Tensor


def read_together(values: Sequence[Tensor | float]) -> list[float]:
    """These scalars as floats, read from their device in one transfer."""
    away = {place: value for place, value in enumerate(values) if isinstance(value, Tensor) and not value.is_cpu}
    read = torch.stack([value.reshape(()) for value in away.values()]).tolist() if away else []
    fetched = dict(zip(away, read, strict=True))
    return [float(fetched.get(place, value)) for place, value in enumerate(values)]
