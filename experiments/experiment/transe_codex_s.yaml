# @package _global_
# TransE on CoDEx-S
defaults:
  - override /model: transe
  - override /data: codex_s
  - override /schedule@schedules.lr: linear

model:
  dim: 256
  p: 2
  loss: cross_entropy
  temperature: 1.0
  reciprocal: true
  negatives: 512
  shared_negatives: true
  filter_negatives: true
  anchor_negative: true
data:
  batch_size: 512
optimizer:
  lr: 0.01
trainer:
  max_steps: 1500
  val_check_interval: 500
