"""Spares the tests, and each process that they start, work that no test can observe. Python imports it by its name."""

import atexit
import gc
import os

# The collector would otherwise take a third of the time that importing Lightning and exiting again take.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

# It only matters when the power fails: what a killed process has written is kept without it.
os.fsync = lambda descriptor: None
