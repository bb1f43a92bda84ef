# @package _global_
# TransE on WN18RR
defaults:
  - override /model: transe
  - override /data: wn18rr
  - override /schedule@schedules.lr: linear

model:
  dim: 256
  p: 2
  loss: cross_entropy
  temperature: 1.0
  reciprocal: true
  negatives: 512
  shared_negatives: true
  filter_negatives: false
  anchor_negative: true
data:
  batch_size: 2048
optimizer:
  lr: 0.02
trainer:
  max_steps: 1000
  val_check_interval: 500
