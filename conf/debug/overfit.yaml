# @package _global_
# Learn one batch by heart, and say how far its loss fell
defaults:
  - override /logger: none

trainer:
  overfit_batches: 1
  max_steps: 200
  max_epochs: null
  accumulate_grad_batches: 1
  val_check_interval: 50 # on one batch of the validation data
  log_every_n_steps: 1

callbacks:
  early_stopping: null
  overfitting:
    _target_: lehr.callbacks.overfitting.Overfitting

monitor:
  metric: null # so the last checkpoint is the best
test: false
