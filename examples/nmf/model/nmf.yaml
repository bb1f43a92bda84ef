# @package _global_
model:
  _target_: nmf.NMF
  rank: 4
  beta: 1.0
  samples: 400
trainer:
  max_steps: 1000
  val_check_interval: 100
  log_every_n_steps: 1
monitor:
  metric: val/loss
  mode: min
