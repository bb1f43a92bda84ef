"""A config becomes a module, its data and a Trainer: fitting, resuming and testing one run.

Read in this order: `lifecycle` (a run from start to end), `plan` (checking its config), `assembly` (building its
objects), `admission` (its folder), `fitting` and `trainer` (Lightning's part), `checkpointing`, and `stored`
(using a trained run).
"""
