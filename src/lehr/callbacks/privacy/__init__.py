"""Differentially private training."""

from lehr.callbacks.privacy.callback import DifferentialPrivacy

__all__ = ["DifferentialPrivacy"]
