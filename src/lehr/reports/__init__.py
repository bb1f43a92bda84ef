"""Comparing runs through their folders alone. Nothing here imports torch.

`finding.py` reads the runs, `grouping.py` pools and ranks them, and `estimates.py` has the statistics. The forms of a
report are `tables.py`, `paper.py`, `plots.py` and `page.py`, and `report.py` is the interface to them all.
"""
