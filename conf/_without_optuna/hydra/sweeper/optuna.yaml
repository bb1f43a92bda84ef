# `lehr train` runs a search that was written for hydra-optuna-sweeper, which therefore need not be installed.
defaults:
  - lehr
