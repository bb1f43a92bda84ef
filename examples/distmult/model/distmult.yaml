# @package _global_
defaults:
  - /data: geography
  - /optimizer: adam
  - /schedule@schedules.lr: linear
  - _self_

model:
  _target_: distmult.DistMult
  dim: 64
  loss: cross_entropy
  negatives: 256
  shared_negatives: true
  reciprocal: true
  frequency_baseline: true
optimizer:
  lr: 0.01
trainer:
  max_steps: 300
  val_check_interval: 50
monitor:
  metric: val/mrr
  mode: max
