# @package _global_
# A few steps of everything, with no logger
defaults:
  - override /logger: none

trainer:
  max_steps: 4
  max_epochs: null
  val_check_interval: 2
  log_every_n_steps: 1
