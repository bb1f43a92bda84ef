"""What the steps so far have cost, by Opacus's accountants."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from lehr.errors import InputError


def import_opacus() -> Any:
    """Import Opacus without letting it set up the root logger, which would print every message twice."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        import opacus.accountants.utils
    except ImportError:
        raise InputError("DP-SGD needs Opacus: pip install 'lehr[privacy]'.") from None
    finally:
        root.removeHandler(placeholder)
    return opacus


@dataclass
class Account:
    """`history` has a noise multiplier, a sample rate and a number of steps for each stretch of like steps."""

    delta: float
    accountant: Literal["prv", "rdp"]
    history: list[tuple[float, float, int]] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(steps for *_, steps in self.history)

    def after(self, noise_multiplier: float, sample_rate: float, steps: int) -> "Account":
        history = list(self.history)
        if history and history[-1][:2] == (noise_multiplier, sample_rate):
            steps += history.pop()[2]
        return Account(self.delta, self.accountant, [*history, (noise_multiplier, sample_rate, steps)])

    def epsilon(self) -> float:
        accountant = import_opacus().accountants.create_accountant(self.accountant)
        accountant.history = list(self.history)
        with _quietly():
            return max(0.0, float(accountant.get_epsilon(self.delta)))

    def noise_multiplier_for(self, epsilon: float, sample_rate: float, steps: int) -> float:
        """About the least noise with which a new run stays within `epsilon`."""
        search = import_opacus().accountants.utils.get_noise_multiplier
        target = {"target_epsilon": epsilon, "target_delta": self.delta, "accountant": self.accountant}
        try:
            with _quietly():
                return float(search(**target, sample_rate=sample_rate, steps=steps))
        except ValueError as error:
            raise InputError(f"no amount of noise keeps {steps:,} steps within ε = {epsilon:g}.") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Its advice on Rényi orders says only that the bound could be tighter, and takes the log of 0 for a full batch."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is the|divide by zero encountered in log")
        yield
