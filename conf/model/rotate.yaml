# @package _global_
# RotatE: link prediction with relations as rotations
defaults:
  - /model/_link_predictor@model
  - /data: geography
  - /optimizer: adam
  - /schedule@schedules.lr: linear
  - _self_

name: rotate
model:
  _target_: lehr.tasks.graph.RotatE
  p: 2 # the distance: 2, or 1 for the paper's sum of moduli

optimizer:
  lr: 0.01

monitor:
  metric: val/mrr
  mode: max
