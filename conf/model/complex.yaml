# @package _global_
# ComplEx: link prediction by products of complex numbers
defaults:
  - /model/_link_predictor@model
  - /data: geography
  - /optimizer: adagrad
  - /schedule@schedules.lr: linear
  - _self_

name: complex
model:
  _target_: lehr.tasks.graph.ComplEx
  n3: 0.02
  init_range: 0.002

optimizer:
  lr: 0.2

monitor:
  metric: val/mrr
  mode: max
