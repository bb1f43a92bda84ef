# @package _global_
# TransE: link prediction on a knowledge graph, with relations as translations
defaults:
  - /model/_link_predictor@model
  - /data: geography
  - /optimizer: adam
  - /schedule@schedules.lr: constant
  - _self_

name: transe
model:
  _target_: lehr.tasks.graph.TransE
  p: 1 # the distance: 1 or 2
  loss: self_adversarial
  negatives: 32
  shared_negatives: false
  anchor_negative: false
  reciprocal: false

optimizer:
  lr: 0.005

monitor:
  metric: val/mrr
  mode: max
