"""How a model's metric changes under noise: a curve for each kind, and a heat map over Fourier modes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from lehr.core import Examples, Media, Table
from lehr.core.figures import as_typed, new_figure
from lehr.tasks.image.noise import Noise
from lehr.tasks.image.store import ImageSet

_IMAGES = 256
_LEVELS = (0, 0.02, 0.05, 0.1, 0.2, 0.4)
_HEAT_MAP_LEVEL = 0.1
_MOST_FREQUENCIES = 7


def robustness(test: ImageSet, measure: Callable[[Examples], float], metric: str) -> Media:
    def under(noise: Noise) -> float:
        return measure(replace(test.select(torch.arange(len(test))[:_IMAGES]), noise=noise))

    curves = {kind: [under(Noise(kind, level)) for level in _LEVELS] for kind in ("gaussian", "poisson", "fourier")}
    highest = test.info.size // 2
    positive = np.unique(np.linspace(0, highest, min(highest, _MOST_FREQUENCIES) + 1).round()).astype(int).tolist()
    frequencies = [-frequency for frequency in positive[:0:-1]] + positive
    heat: dict[tuple[int, int], float] = {}
    for mode in ((down, across) for down in frequencies for across in frequencies):
        conjugate = (-mode[0], -mode[1])
        heat[mode] = heat[conjugate] if conjugate in heat else under(Noise("fourier", _HEAT_MAP_LEVEL, mode))

    figure, (left, right) = new_figure(11, 4.4, columns=2)
    for kind, values in curves.items():
        left.plot(_LEVELS, values, "o-", label=kind)
    left.set(xlabel="noise level", ylabel=as_typed(metric))
    left.legend()
    mesh = right.pcolormesh(frequencies, frequencies, np.reshape([*heat.values()], (len(frequencies), -1)))
    right.set(title=f"One Fourier mode at level {_HEAT_MAP_LEVEL}", xlabel="cycles across", ylabel="cycles down")
    figure.colorbar(mesh, label=as_typed(metric))
    rows = [
        (kind, level, value) for kind, values in curves.items() for level, value in zip(_LEVELS, values, strict=True)
    ]
    return {
        "robustness": figure,
        "curves": Table(("noise", "level", metric), rows),
        "fourier": Table(("down", "across", metric), [(*mode, value) for mode, value in heat.items()]),
    }
