# @package _global_
# DistMult: link prediction by products of real numbers
defaults:
  - /model/_link_predictor@model
  - /data: geography
  - /optimizer: adagrad
  - /schedule@schedules.lr: linear
  - _self_

name: distmult
model:
  _target_: lehr.tasks.graph.DistMult
  dim: 256
  n3: 0.02
  init_range: 0.002

optimizer:
  lr: 0.2

monitor:
  metric: val/mrr
  mode: max
