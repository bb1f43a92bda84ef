# @package _global_
# TuckER: link prediction through a core tensor that all relations share
defaults:
  - /model/_link_predictor@model
  - /data: geography
  - /optimizer: adam
  - /schedule@schedules.lr: linear
  - _self_

name: tucker
model:
  _target_: lehr.tasks.graph.TuckER
  dim: 64
  relation_dim: 16
  dropout: 0.2 # of the given entity's vector, and of the query

optimizer:
  lr: 0.01

monitor:
  metric: val/mrr
  mode: max
