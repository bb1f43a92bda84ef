# @package _global_
# No metric is monitored: a sampler's result is its last draws, not those that happened to score best.
model:
  _target_: hmc.HMC
  dim: 5
  chains: 64
  leaps: 10
  warmup: 200
  keep: 800
  target: 0.8
trainer:
  max_steps: 1000
  val_check_interval: 200
  log_every_n_steps: 1
