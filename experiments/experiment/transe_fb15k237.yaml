# @package _global_
# TransE on FB15k-237
defaults:
  - override /model: transe
  - override /data: fb15k237
  - override /schedule@schedules.lr: linear

model:
  dim: 256
  p: 2
  loss: cross_entropy
  temperature: 0.5
  reciprocal: true
  negatives: 1024
  shared_negatives: true
  filter_negatives: true
  anchor_negative: true
data:
  batch_size: 1024
optimizer:
  lr: 0.01
trainer:
  max_steps: 2500
  val_check_interval: 1250
