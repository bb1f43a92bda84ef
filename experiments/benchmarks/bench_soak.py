"""The counts of `soak.py`, for the manual."""

from measuring import FOUND
from soak import MODELS, soak_each


def main() -> None:
    FOUND.append({"benchmark": "Resuming", "models": len(MODELS), **soak_each(list(MODELS), 300, [])})
