"""Which values are black and white, in images that have more than 8 bits."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from lehr.errors import InputError, TwoReadings

Range: TypeAlias = tuple[float, float]

_USUAL: dict[Range, float] = {(0, 1): 0, (-1, 1): 0, (0, 255): 16, (0, 65535): 2**14}
"""Each with the value that the brightest pixel must pass, or a smaller range is as likely."""
_OVERSHOOT = 0.03  # of a range, as resizing and filters leave it


def range_of(images: Iterable[np.ndarray], source: object) -> Range:
    """The usual range that all the images together fill. One image alone may well be dark."""
    low, high, is_whole = np.inf, -np.inf, True
    for image in images:
        low, high, is_whole = np.minimum(low, image.min()), np.maximum(high, image.max()), image.dtype.kind != "f"
    if not np.isfinite([low, high]).all():
        raise InputError(f"{source} runs from {low:g} to {high:g}. Its pixels must be finite.")
    slack = _OVERSHOOT * (not is_whole)
    holding = [
        (zero, top) for zero, top in _USUAL if zero - slack * (top - zero) <= low and high <= top + slack * (top - zero)
    ]
    if holding and (holding[0][1] == 1 or high > _USUAL[holding[0]]) and (holding[0][0] == 0 or low < -0.5):
        return holding[0]
    if is_whole and low >= 0 and high in (2**10 - 1, 2**12 - 1, 2**14 - 1, 2**32 - 1):  # a sensor's own limit
        return 0, int(high)
    bits = max(2, int(np.ceil(np.log2(max(high, 1) + 1))))
    readings = dict.fromkeys(holding[:1], "the nearest usual range")
    readings |= {(0, 2 ** (bits + bits % 2) - 1): f"{bits + bits % 2}-bit values"} if is_whole and low >= 0 else {}
    readings.setdefault((float(low), float(high)), "its darkest and its brightest pixel")
    what = f"{source}, whose values run from {low:g} to {high:g},"
    raise TwoReadings(what, {f"data.value_range=[{zero:g},{top:.10g}]": text for (zero, top), text in readings.items()})


def as_bytes(values: np.ndarray, value_range: Range) -> np.ndarray:
    zero, top = value_range
    return ((values.astype(np.float32) - zero) * (255 / (top - zero))).round().clip(0, 255).astype(np.uint8)
