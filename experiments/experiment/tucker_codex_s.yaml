# @package _global_
# TuckER on CoDEx-S
defaults:
  - override /model: tucker
  - override /data: codex_s

model:
  dim: 128
  relation_dim: 16
  dropout: 0.3
  negatives: 512
data:
  batch_size: 512
optimizer:
  lr: 0.02
trainer:
  max_steps: 2500
  val_check_interval: 1250
