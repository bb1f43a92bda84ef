"""`lehr eval RUN certify=DIR`: its keys, and the noise that a run was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from lehr.callbacks import Certification, InputNoise
from lehr.callbacks.certification import Risk
from lehr.core.smoothing import SmoothingKind, ValueCount
from lehr.errors import InputError
from lehr.training.plan import Plan


@dataclass(frozen=True)
class CertificationOptions:
    """The keys of `lehr eval` for certifying. The `Certification` callback explains them."""

    certify: Path | None = None
    noise: SmoothingKind | None = None
    noise_level: PositiveFloat | None = None
    noise_values: ValueCount | None = None
    samples: PositiveInt | None = None
    examples: PositiveInt | None = None
    alpha: Risk | None = None
    inputs: int | str | None = None
    labels: int | str | None = None

    def callback(self, plan: Plan) -> Certification | None:
        given = {key: value for key, value in vars(self).items() if value is not None}
        if given.pop("certify", None) is None:
            if given:
                raise InputError(f"{next(iter(given))}= goes with certify=DIR.")
            return None
        if self.certify and self.certify.exists() and not self.certify.is_dir():
            raise InputError(f"certify={self.certify} is a file. Name a folder.")
        given = {"kind" if key == "noise" else key.removeprefix("noise_"): value for key, value in given.items()}
        trained = _training_noise(plan)
        arguments = (trained if given.get("kind") in (None, trained.get("kind")) else {}) | given
        if not arguments.get("level"):
            raise InputError("the run was not trained with such noise, so give noise_level=, such as 0.25.")
        return Certification(**arguments)


def _training_noise(plan: Plan) -> dict[str, Any]:
    for part in (each for each in plan.instruments if issubclass(each.cls, InputNoise)):
        return dict(part.arguments)
    data = plan.data.arguments if plan.data else {}
    if data.get("noise") in ("gaussian", "discrete") and "noise_level" in data:
        return {"kind": data["noise"], "level": data["noise_level"], "values": data.get("noise_values")}
    return {}
