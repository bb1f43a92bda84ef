"""Differentially private training.

Read `callback` beside the paper: it samples, clips and adds noise. Then `examples` gives each example's gradient, and
`account` the ε. `assumptions` and `trials` refuse a module for which the guarantee would not hold.
"""

from lehr.callbacks.privacy.callback import DifferentialPrivacy

__all__ = ["DifferentialPrivacy"]
